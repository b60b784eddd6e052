// A command: the question before it runs, its lines as they come, and then its peers' outputs in groups.

import { call, watch } from "./api.js";
import { badge, card, complaint, counted, h, number, preformatted, refill } from "./dom.js";
import { linesPanel } from "./lines.js";
import { absence } from "./result.js";
import { takeAway } from "./takeaway.js";

const whatRuns = ({ parts }) => parts.map(([title, text]) => h("div.field", h("small", title), preformatted(text, `${title} to run`)));

// Say what will run and where, and give whether the user agrees.
export function agreed(plan) {
  const peers = counted(plan.names.length, "peer");
  const dialog = h(
    "dialog",
    { "aria-label": "Confirm the command" },
    card(
      `Run this on ${peers}?`,
      whatRuns(plan),
      h("p.lines", "On ", h("strong", plan.on)),
      plan.absent.map(({ why, peers }) => h("p.hint", `${why}: ${peers}`)),
      h(
        "div.bar",
        h("span"),
        h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, "Cancel"),
        h("button.primary", { type: "button", onclick: () => dialog.close("run") }, `Run on ${peers}`),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "run"))).finally(() => dialog.remove());
}

// The card follows the command, and `ended` settles when there is no more to follow.
export function commandCard({ id, plan, form }) {
  const [path, following, problem, refused] = [`commands/${id}`, new AbortController(), complaint(), complaint()];
  const [title, counts, groups] = [h("h2", "exec"), h("span.note.account", { role: "status" }), h("div.stack")];
  const lines = linesPanel(id);
  let complete = false;
  const stop = h("button", { type: "button", onclick: () => call(path, { method: "DELETE" }).catch(refused.show) }, "Stop");

  function show(report) {
    complete = report.complete;
    refill(title, "exec ", badge(report.state));
    refill(counts, report.counts);
    refill(
      groups,
      report.unstarted.length > 0 && h("ul.absent", report.unstarted.map((each) => absence("failed", each))),
      report.groups.map(group),
      report.total > report.groups.length && h("p.note", `The first ${report.groups.length} of ${number(report.total)} groups.`),
      report.diff && h("details", h("summary", "Differences from the most common output"), preformatted(report.diff, "Differences")),
    );
    if (report.state !== "running") following.abort();
  }

  function complain(error) {
    problem.show(error);
    if (error?.refused) following.abort();
  }

  watch(path, following.signal, show, complain, 0);
  const where = h("p.note.asked", `On ${plan.on}. `, h("code", `p2pmr result ${id}`), " shows it too.");
  const ended = new Promise((resolve) => (following.signal.onabort = resolve)).then(() => (stop.remove(), lines.finish(), head.append(takeAway({ id, form, complete }))));
  const head = h("section.card.result", h("div.bar", title, counts, stop), problem.element, refused.element, whatRuns(plan), where, groups);
  return { element: [head, lines.element], ended };
}

function group({ peers, state, ending, why, stdout, stderr, truncated }) {
  return h(
    "div.field.group",
    h("h3", peers, " ", h("span.badge", { "data-state": state }, ending), " ", h("span.note", why)),
    stdout && preformatted(stdout, "Output"),
    stderr && [h("small", "stderr"), preformatted(stderr, "Errors")],
    truncated && h("small", "The output was cut; max_output keeps more."),
  );
}
