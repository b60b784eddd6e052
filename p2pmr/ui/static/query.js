// The form for any task, and its run.

import { addressKeeper, addressOf } from "./address.js";
import { call, watch } from "./api.js";
import { complaint, fill, h } from "./dom.js";
import { argumentInputs, folded, labelled } from "./form.js";
import { keep, kept } from "./memory.js";
import { followsLogs, outcomeView } from "./outcome.js";
import { isRunKey, targetInputs } from "./target.js";

export function queryView() {
  let tasks = [], task = null, inputs = argumentInputs([]), name = kept("form")?.task ?? "count";
  const problem = complaint();
  const chooser = h("select", { onchange: chosen });
  const otherName = h("input", { type: "text", onchange: chosen });
  const other = labelled("Task name", otherName, "One that only other peers have.");
  const [help, fields] = [h("p.note.help"), h("div.fields")];
  const target = targetInputs(() => task?.name ?? "");
  const json = Object.fromEntries(["map_arg", "gen_arg", "reduce_arg"].map((name) => [name, h("textarea", { rows: 1 })]));
  const mapArg = labelled("map_arg", json.map_arg, "JSON.");
  const more = folded("JSON arguments", ["gen_arg", "reduce_arg"].map((name) => labelled(name, json[name], "JSON.")));
  const start = h("button.primary", { type: "submit" }, "Run");
  const outcome = outcomeView();
  const address = addressKeeper("query", () => task && read());
  const form = h(
    "form.card.fields",
    { onsubmit: submit, oninput: edited, onkeydown: (event) => isRunKey(event) && submit(event) },
    labelled("Task", chooser),
    other,
    help,
    fields,
    h("hr"),
    h("div.pair", target.on, target.timeout),
    target.alive,
    more,
    h("div.launch", target.who, start),
  );
  target.write(kept("form") ?? {});
  other.hidden = true;
  start.ariaDisabled = true;
  outcome.restored.then(() => (start.ariaDisabled = false));

  function read() {
    const texts = Object.entries(json).map(([name, input]) => [name, input.value.trim()]);
    return { task: task.name, fields: inputs.read(), ...Object.fromEntries(texts), ...target.read() };
  }

  function edited() {
    remember();
    address.edited();
    showTimeout();
  }

  function showTimeout() {
    target.followsLogs(task && followsLogs(read()));
  }

  function remember() {
    keep("form", { task: name, ...target.read() });
    if (task) keep(`arguments/${task.name}`, read());
  }

  async function chosen() {
    name = chooser.value || otherName.value;
    other.hidden = chooser.value !== "";
    keep("form", { task: name, ...target.read() });
    await find();
    address.edited();
  }

  // Show the form of the task that is named, which other peers may have to describe.
  async function find() {
    const wanted = name;
    show(tasks.find((each) => each.name === wanted));
    if (task || !wanted) return;
    try {
      const [found] = await call(`tasks?${new URLSearchParams({ name })}`);
      if (wanted === name) show(found);
    } catch (error) {
      if (wanted === name) problem.show(error);
    }
  }

  function show(found) {
    task = found;
    const typed = kept(`arguments/${task?.name}`) ?? {};
    inputs = argumentInputs(task?.fields ?? [], typed.fields);
    for (const [name, input] of Object.entries(json)) input.value = typed[name] ?? "";
    help.textContent = task?.help.split("\n\n")[0] ?? "";
    fill(fields, inputs.elements);
    if (task && !task.fields) fields.append(mapArg);
    else more.lastChild.prepend(mapArg);
    for (const fold of form.querySelectorAll("details")) {
      fold.dispatchEvent(new Event("toggle"));
      fold.open ||= typed.isLinked && fold.querySelector("summary small").textContent; // a link hides nothing in a fold
    }
    target.preview();
    showTimeout();
    const unfit = Object.entries(typed.fields ?? {}).filter(([name, text]) => !holds(name, text));
    problem.show(unfit.length ? { message: `The form has no place for ${unfit.map((pair) => pair.join(": ")).join(", ")}.` } : null);
  }

  // A link may be older than the task's arguments. A checkbox that is at its default reads as nothing.
  function holds(name, text) {
    const field = task.fields?.find((each) => each.name === name);
    return field && text === (inputs.read()[name] ?? (field.kind === "bool" ? field.default?.toLowerCase() : ""));
  }

  async function submit(event) {
    event.preventDefault();
    if (!task || start.ariaDisabled === "true" || !form.reportValidity()) return;
    start.ariaDisabled = true;
    address.ran();
    await outcome.run(read());
    start.ariaDisabled = false;
    if (document.activeElement === document.body) start.focus({ preventScroll: true });
  }

  function showName() {
    const isListed = tasks.some((each) => each.name === name);
    [chooser.value, other.hidden] = [isListed ? name : "", isListed];
    if (!isListed && document.activeElement !== otherName) otherName.value = name;
  }

  function showTasks(fresh) {
    tasks = fresh;
    fill(chooser, tasks.map(({ name }) => h("option", { value: name }, name)), h("option", { value: "" }, "another task…"));
    showName();
    // What was typed stays, unless the task itself has changed.
    if (!task || (chooser.value && JSON.stringify(tasks.find((each) => each.name === name)) !== JSON.stringify(task))) find();
  }

  // Fill in the form from an address. That of a command lacks the command, so the one in this tab stays.
  function open(linked) {
    const lacksCommand = linked.task === "exec" && !Object.keys(linked.fields).length && !linked.map_arg;
    if (!lacksCommand) keep(`arguments/${linked.task}`, { ...linked, isLinked: true });
    [name, task] = [linked.task, null];
    target.write(linked);
    remember();
    if (linked.task === "exec") history.replaceState(null, "", addressOf(linked, "query"));
    if (!tasks.length) return;
    showName();
    find();
  }

  const unreachable = complaint();
  return {
    element: h("div.stack", unreachable.element, problem.element, h("div.workbench", form, outcome.element)),
    enter(signal, peer, search) {
      if (peer) {
        target.write({ ...target.read(), on: `"${decodeURIComponent(peer)}"` });
        remember();
        history.replaceState(null, "", "#query"); // or Back and a reload would set the target again
      }
      target.preview(signal);
      const linked = address.entered(search);
      if (linked) open(linked);
      watch("tasks", signal, showTasks, unreachable.show, 3000);
    },
  };
}
