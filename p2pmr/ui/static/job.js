// One job: its phases with their skew, its workers and counters, its logs and its output.

import { call, watch } from "./api.js";
import { skew } from "./chart.js";
import { badge, card, complaint, counted, duration, empty, fill, h, meter, number, preformatted, refill, switcher } from "./dom.js";
import { table } from "./table.js";

const LISTS = {
  workers: ["Workers", "worker", "doing", "seconds"],
  setbacks: ["Attempts that did not count", "task", "worker", "outcome", "seconds", "error"],
  counters: ["Counters", "group", "counter", "value"],
  timers: ["Timers", "timer", "seconds"],
};

export function jobView(id) {
  const path = `jobs/${id}`;
  let state, version, shown, reading = new AbortController();
  const [title, about, error, phases, body] = [h("h2"), h("p.note"), h("div"), h("div.stack"), h("div")];
  const cancel = h("button", { type: "button", onclick: askToCancel }, "Cancel job");
  const lists = Object.entries(LISTS).map(([key, [name, ...titles]]) => {
    const list = table(name, titles.map((title) => ({ title, numeric: title === "seconds" || title === "value" })));
    const cut = h("span.note");
    return { key, list, cut, element: card([name, " ", cut], list.element) };
  });
  const progress = h("div.stack", phases, h("div.lists", lists.map(({ element }) => element)));
  const tabs = switcher("Show", ["Progress", "Logs", "Output"], "Progress", choose);
  const content = h("div.stack", { hidden: true }, h("section.card", h("div.bar", title, cancel, tabs), about, error), body);
  const [problem, refused] = [complaint(content), complaint()];

  function complain(error) {
    if (!error && problem.element.textContent) refused.show(null); // the store is back
    problem.show(error);
    if (error?.refused) content.hidden = true; // it was removed
  }

  function askToCancel() {
    if (!confirm("Cancel this job? It keeps its finished tasks, and `p2pmr job resume` goes on with it.")) return;
    call(`${path}/cancel`, { method: "POST" }).then(() => refused.show(null), refused.show);
  }

  function choose(name) {
    shown = name;
    reading.abort();
    const current = (reading = new AbortController());
    if (name === "Progress") return fill(body, progress);
    if (name === "Output" && state !== "done" && state !== "partial") return fill(body, card(name, empty("A job has output once it is done.")));
    const words = new Text();
    const [what, failure, text, note] = [name.toLowerCase(), complaint(), preformatted(words, name), h("p.note")];
    const show = (found) => {
      const follows = what === "logs" && text.scrollTop + text.clientHeight >= text.scrollHeight - 2;
      text.hidden = !found.text;
      rewrite(words, found.text);
      if (follows) text.scrollTop = text.scrollHeight;
      const cut = `This is only the ${what === "logs" ? "end" : "start"}; \`p2pmr job ${what} ${id}\` gives all.`;
      note.textContent = found.cut ? cut : found.text ? "" : state === "running" ? "No task has printed anything yet." : "There is none.";
      if (state !== "running") current.abort();
    };
    text.hidden = true;
    const lacking = name === "Output" && state === "partial" && h("p.hint", "This output is partial: it lacks the results of the failed tasks.");
    fill(body, card(name, failure.element, lacking, text, note));
    watch(`${path}/${what}`, current.signal, show, failure.show, 1500);
  }

  function show(job) {
    const idle = job.state === "running" && !job.workers.total;
    [content.hidden, cancel.hidden] = [false, job.state !== "running"];
    refill(title, job.job, " ", badge(idle ? "no workers" : job.state));
    refill(about, id, " · ", duration(job.elapsed), ` · output in ${job.output}`);
    refill(
      error,
      job.error && preformatted(job.error, "Error"),
      ...job.notes.map((note) => h("p.hint", note)),
      idle && h("p.hint", `No worker is at work on it; start \`p2pmr worker\` or \`p2pmr job resume ${id}\`.`),
    );
    refill(phases, job.phases.map(phase));
    for (const { key, list, cut, element } of lists) {
      const { rows, total } = job[key];
      list.show(rows);
      element.hidden = !total;
      cut.textContent = total > rows.length ? `${rows.length} of ${number(total)}` : "";
    }
    // A quick resume may end in the same state, but not at the same time.
    const fresh = job.state === "running" ? job.state : `${job.state} ${job.elapsed}`;
    if (version !== fresh) {
      [state, version] = [job.state, fresh];
      if (shown !== "Progress") choose(shown);
    }
  }

  return {
    element: h("div.stack", problem.element, refused.element, content),
    enter(signal) {
      signal.addEventListener("abort", () => reading.abort());
      watch(path, signal, show, complain);
    },
  };
}

// Replace only from where the texts differ, so that what the user has selected above stays.
function rewrite(node, text) {
  const old = node.data;
  let same = 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length, text.slice(same));
}

function phase({ name, done, total, unfinished, records_in, records_out, records, seconds }) {
  const unit = name.startsWith("reduce") ? "partition" : "task";
  const flow = records_in + records_out > 0 && `${counted(records_in, "record")} in, ${number(records_out)} out`;
  const charts = [records && skew(records, unfinished, unit, "Records", (n) => counted(n, "record")), seconds && skew(seconds, unfinished, unit, "Time", duration)];
  return h(
    "section.card.phase",
    h("div.bar", h("h2", name, " ", h("span.note", flow)), h("div.progress", `${number(done)} of ${counted(total, unit)}`, meter(done, total, name))),
    total > 1 && done > 0 && h("div.halves", charts),
  );
}
