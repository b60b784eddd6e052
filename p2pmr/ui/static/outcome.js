// Running what the form asks. The last answer stays until there is a new one, also over a reload.

import { call, watch } from "./api.js";
import { agreed, commandCard } from "./command.js";
import { card, complaint, counted, duration, empty, fill, h, meter, number } from "./dom.js";
import { recorder } from "./history.js";
import { linesPanel } from "./lines.js";
import { keep, kept } from "./memory.js";
import { asked, resultOf } from "./result.js";

const PROGRESS_MS = 250;

export const newId = () => Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");

export const followsLogs = ({ task, fields }) => task === "grep" && fields?.follow === "true";

// `run(form)` settles when the run has ended, and `restored` when the one from before a reload has.
export function outcomeView() {
  const place = h("div.stack");
  const [problem, log] = [complaint(place), recorder()];
  const element = h("div.stack.outcome", problem.element, log.element, place);

  function show(last, lines) {
    const command = last?.plan && commandCard(last);
    if (command) fill(place, command.element);
    else if (last) answer(last, lines ?? linesPanel(last.id));
    else fill(place, card("Result", empty("Choose a task and run it. Its value and its tree appear here.")));
    return command?.ended;
  }

  // The lines stay in the page, since moving them would lose their scroll position.
  function answer(last, lines) {
    const [value, ...rest] = resultOf(last);
    if (!place.contains(lines.element)) fill(place, lines.element);
    for (const child of [...place.children]) if (child !== lines.element) child.remove();
    place.prepend(value);
    place.append(...rest.filter(Boolean));
    lines.finish();
  }

  async function command(id, form) {
    const plan = await call("plans", { method: "POST", body: form });
    if (plan.names.length > 1 && !(await agreed(plan))) return null;
    const exact = { ...form, on: plan.on };
    log.record(form);
    keep("last", { id, plan, form: exact }); // before it starts, so that no reload loses it
    fill(place, card("Starting the command", h("progress", { "aria-label": "Progress" })));
    await call(`commands/${id}`, { method: "POST", body: exact });
    return { id, plan, form: exact };
  }

  async function run(form) {
    const [id, before, shown] = [newId(), kept("last"), [...place.children]];
    const lines = form.task === "exec" ? null : linesPanel(id);
    problem.show(null);
    if (lines) log.record(form);
    element.scrollIntoView({ block: "nearest" });
    try {
      const last = form.task === "exec" ? await command(id, form) : { id, form, result: await query(id, form, place, lines.element), time: Date.now() };
      if (!last) return;
      keep("last", last);
      await show(last, lines);
    } catch (error) {
      lines?.finish();
      keep("last", before);
      fill(place, shown);
      problem.show(error);
    }
  }

  return { element, run, restored: Promise.resolve(show(kept("last"))) };
}

// Run a query, with its progress and a way to stop it in `place`, and give its result.
export async function query(id, body, place, below) {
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
  const [title, about] = followsLogs(body) ? ["Following logs", h("p.note.lines.asked", asked(body))] : [`Running ${body.task}`, progress];
  fill(place, h("section.card", h("div.bar", h("h2", title), clock, stop), about), problem.element, below);
  const answer = call(path, { method: "POST", body });
  watch(path, running.signal, showProgress, () => (clock.textContent = duration((performance.now() - began) / 1000)), PROGRESS_MS);
  return answer.finally(() => running.abort());
}
