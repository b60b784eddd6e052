// The form for any task, and its run.

import { call, watch } from "./api.js";
import { complaint, counted, fill, h } from "./dom.js";
import { argumentInputs, folded, labelled } from "./form.js";
import { keep, kept } from "./memory.js";
import { outcomeView } from "./outcome.js";

const TYPING_MS = 200;

export function queryView() {
  let tasks = [], task = null, inputs = argumentInputs([]), previewing = new AbortController(), visit, typing;
  const problem = complaint();
  const chooser = h("select", { onchange: choose });
  const otherName = h("input", { type: "text", onchange: choose });
  const other = labelled("Task name", otherName, "One that only other peers have.");
  const [help, fields, who] = [h("p.note.help"), h("div.fields"), h("small.who", { "aria-live": "polite" })];
  const on = h("input", { type: "text", placeholder: "every peer", oninput: previewSoon });
  const timeout = h("input", { type: "number", placeholder: 60, min: 0, step: "any" });
  const alive = h("input", { type: "checkbox", onchange: preview });
  const json = Object.fromEntries(["map_arg", "gen_arg", "reduce_arg"].map((name) => [name, h("textarea", { rows: 1 })]));
  const mapArg = labelled("map_arg", json.map_arg, "JSON.");
  const more = folded("JSON arguments", ["gen_arg", "reduce_arg"].map((name) => labelled(name, json[name], "JSON.")));
  const start = h("button.primary", { type: "submit" }, "Run");
  const outcome = outcomeView();
  const form = h(
    "form.card.fields",
    { onsubmit: submit, oninput: remember, onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event) },
    labelled("Task", chooser),
    other,
    help,
    fields,
    h("hr"),
    h("div.pair", labelled("Target", on), labelled("Timeout (s)", timeout)),
    labelled("Leave out dead and stopped peers", alive),
    more,
    h("div.launch", who, start),
  );
  const before = kept("form") ?? { chosen: "count", otherName: "", on: "", timeout: "", alive: false };
  [otherName.value, on.value, timeout.value, alive.checked] = [before.otherName, before.on, before.timeout, before.alive];
  other.hidden = true;
  start.ariaDisabled = true;
  outcome.restored.then(() => (start.ariaDisabled = false));

  function typedArguments() {
    const texts = Object.entries(json).map(([name, input]) => [name, input.value.trim()]);
    return { fields: inputs.read(), ...Object.fromEntries(texts) };
  }

  function remember() {
    const chosen = tasks.length ? chooser.value : before.chosen;
    keep("form", { chosen, otherName: otherName.value, on: on.value, timeout: timeout.value, alive: alive.checked });
    if (task) keep(`arguments/${task.name}`, typedArguments());
  }

  async function choose() {
    other.hidden = chooser.value !== "";
    const name = chooser.value || otherName.value;
    show(tasks.find((each) => each.name === name));
    if (task || !name) return;
    try {
      const [found] = await call(`tasks?${new URLSearchParams({ name })}`);
      if (name === (chooser.value || otherName.value)) show(found);
    } catch (error) {
      problem.show(error);
    }
  }

  function show(chosen) {
    task = chosen;
    problem.show(null);
    const typed = kept(`arguments/${task?.name}`) ?? {};
    inputs = argumentInputs(task?.fields ?? [], typed.fields);
    for (const [name, input] of Object.entries(json)) input.value = typed[name] ?? "";
    help.textContent = task?.help.split("\n\n")[0] ?? "";
    fill(fields, inputs.elements);
    if (task && !task.fields) fields.append(mapArg);
    else more.lastChild.prepend(mapArg);
    more.dispatchEvent(new Event("toggle"));
    preview();
  }

  function previewSoon() {
    clearTimeout(typing);
    typing = setTimeout(preview, TYPING_MS);
  }

  function preview() {
    previewing.abort();
    previewing = new AbortController();
    const asked = new URLSearchParams({ on: on.value, alive: alive.checked, task: task?.name ?? "" });
    const showWho = ({ count, absent }) =>
      fill(who, [`${counted(count, "peer")} would run`, ...absent.map(({ why, peers }) => `${why}: ${peers}`)].join("; "));
    watch(`target?${asked}`, AbortSignal.any([visit, previewing.signal]), showWho, (error) => error && fill(who, error.message));
  }

  async function submit(event) {
    event.preventDefault();
    if (!task || start.ariaDisabled === "true" || !form.reportValidity()) return;
    start.ariaDisabled = true;
    const target = { on: on.value, alive: alive.checked, timeout: timeout.value ? timeout.valueAsNumber : undefined };
    await outcome.run({ task: task.name, ...typedArguments(), ...target });
    start.ariaDisabled = false;
    if (document.activeElement === document.body) start.focus({ preventScroll: true });
  }

  function showTasks(fresh) {
    const chosen = tasks.length ? chooser.value : before.chosen;
    tasks = fresh;
    fill(chooser, tasks.map(({ name }) => h("option", { value: name }, name)), h("option", { value: "" }, "another task…"));
    chooser.value = chosen;
    // What was typed stays, unless the task itself has changed.
    if (!task || (chosen && JSON.stringify(tasks.find(({ name }) => name === chosen)) !== JSON.stringify(task))) choose();
  }

  const unreachable = complaint();
  return {
    element: h("div.stack", unreachable.element, problem.element, h("div.workbench", form, outcome.element)),
    enter(signal, peer) {
      visit = signal;
      if (peer) {
        on.value = `"${decodeURIComponent(peer)}"`;
        remember();
        history.replaceState(null, "", "#query"); // or Back and a reload would set the target again
      }
      if (task) preview();
      watch("tasks", signal, showTasks, unreachable.show, 3000);
    },
  };
}
