// The store's jobs.

import { watch } from "./api.js";
import { badge, card, complaint, empty, h, meter, number } from "./dom.js";
import { table } from "./table.js";

export function jobsView() {
  const progress = (text, { job }) => !["done", "partial"].includes(job.state) && h("div.progress", meter(job.done, job.total, text), text);
  const list = table("Jobs", [
    { title: "id", draw: (id) => h("a", { href: `#jobs/${encodeURIComponent(id)}` }, id) },
    { title: "job" },
    { title: "state", draw: badge },
    { title: "progress", draw: progress },
    { title: "created" },
    { title: "output" },
  ]);
  const [none, cut] = [empty("The store has no jobs. Start one with `p2pmr job run`."), h("p.note")];
  const content = Object.assign(card("Jobs", list.element, none, cut), { hidden: true });
  const problem = complaint(content);

  function show({ jobs, total }) {
    const cells = (job) => [job.id, job.job, job.state, `${job.phase} ${number(job.done)}/${number(job.total)}`, job.created, job.output];
    list.show(jobs.map((job) => Object.assign(cells(job), { job })));
    [content.hidden, list.element.hidden, none.hidden] = [false, !total, total > 0];
    cut.textContent = total > jobs.length ? `The newest ${jobs.length} of ${number(total)}; \`p2pmr job list\` gives all.` : "";
  }

  return { element: h("div.stack", problem.element, content), enter: (signal) => watch("jobs", signal, show, problem.show) };
}
