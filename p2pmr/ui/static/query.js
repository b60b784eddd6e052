// The form for any task, and its run.

import { call, watch } from "./api.js";
import { card, complaint, counted, duration, empty, fill, h, meter, number } from "./dom.js";
import { argumentInputs, folded, labelled } from "./form.js";
import { resultOf } from "./result.js";

const PROGRESS_MS = 250;
const TYPING_MS = 200;

export function queryView() {
  let tasks = [], task = null, inputs = argumentInputs([]), previewing = new AbortController(), typing;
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
  const outcome = h("div.stack.outcome", card("Result", empty("Choose a task and run it. Its value and its tree appear here.")));
  const form = h(
    "form.card.fields",
    { onsubmit: submit, onkeydown: (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event) },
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
  other.hidden = true;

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
    inputs = argumentInputs(task?.fields ?? []);
    for (const input of Object.values(json)) input.value = "";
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

  async function preview() {
    previewing.abort();
    const { signal } = (previewing = new AbortController());
    const asked = new URLSearchParams({ on: on.value, alive: alive.checked, task: task?.name ?? "" });
    try {
      const { count, absent } = await call(`target?${asked}`, { signal });
      who.textContent = [`${counted(count, "peer")} would run`, ...absent.map(({ why, peers }) => `${why}: ${peers}`)].join("; ");
    } catch (error) {
      if (!signal.aborted) who.textContent = error.message;
    }
  }

  async function submit(event) {
    event.preventDefault();
    if (!task || start.ariaDisabled === "true" || !form.reportValidity()) return;
    const texts = Object.fromEntries(Object.entries(json).map(([name, input]) => [name, input.value.trim()]));
    start.ariaDisabled = true;
    const target = { on: on.value, alive: alive.checked, timeout: timeout.value ? timeout.valueAsNumber : undefined };
    await run({ task: task.name, fields: inputs.read(), ...texts, ...target }, outcome);
    start.ariaDisabled = false;
    if (document.activeElement === document.body) start.focus({ preventScroll: true });
    preview();
  }

  function showTasks(fresh) {
    const chosen = tasks.length ? chooser.value : "count";
    tasks = fresh;
    fill(chooser, tasks.map(({ name }) => h("option", { value: name }, name)), h("option", { value: "" }, "another task…"));
    chooser.value = chosen;
    // What was typed stays, unless the task itself has changed.
    if (chosen && JSON.stringify(tasks.find(({ name }) => name === chosen)) !== JSON.stringify(task)) choose();
  }

  const unreachable = complaint();
  return {
    element: h("div.stack", unreachable.element, problem.element, h("div.workbench", form, outcome)),
    enter(signal, peer) {
      if (peer) on.value = `"${decodeURIComponent(peer)}"`;
      if (task) preview();
      watch("tasks", signal, showTasks, unreachable.show, 3000);
    },
  };
}

async function run(body, outcome) {
  const id = crypto.randomUUID().replaceAll("-", "");
  const [path, began, running] = [`queries/${id}`, performance.now(), new AbortController()];
  const [progress, clock] = [h("div.progress", h("progress", { "aria-label": "Progress" })), h("span.note")];
  const stop = h("button", { type: "button", disabled: true }, "Stop");
  const problem = complaint();
  stop.onclick = () => {
    stop.textContent = "Stopping…";
    call(path, { method: "DELETE" }).catch(problem.show);
  };
  const showProgress = (now) => {
    stop.disabled = !now;
    if (now?.expected) fill(progress, meter(now.answered, now.expected, "Progress"), `${number(now.answered)} of ${counted(now.expected, "peer")}`);
  };
  fill(outcome, h("section.card", h("div.bar", h("h2", `Running ${body.task}`), clock, stop), progress), problem.element);
  outcome.scrollIntoView({ block: "nearest" });
  const answer = call(path, { method: "POST", body });
  watch(path, running.signal, showProgress, () => (clock.textContent = duration((performance.now() - began) / 1000)), PROGRESS_MS);
  try {
    fill(outcome, resultOf(body.task, id, await answer));
  } catch (error) {
    fill(outcome, problem.element);
    problem.show(error);
  } finally {
    running.abort();
  }
}
