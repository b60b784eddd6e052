// The lines of a run as they come. Scrolling up pauses them, and only the latest are kept.

import { watch } from "./api.js";
import { complaint, counted, h, number, refill } from "./dom.js";
import { absence } from "./result.js";

const LOOK_MS = 200;
const MOST_LINES = 2000;
const MOST_CHARS = 1_000_000;

const row = ([peer, kind, text, path]) => h("div.line", { "data-kind": kind }, h("b", peer), " ", path && [h("i", path), " "], h("span", text));

// It is hidden until a line comes. `finish()` makes it ask for the last ones, and then no more.
export function linesPanel(id) {
  let seen = 0, total = 0, notes = 0, chars = 0, paused = false, finished = false, looking;
  const list = h("div.feed", { role: "log", "aria-live": "off", "aria-label": "Lines", tabindex: 0, onscroll: () => pause(!isAtEnd()) });
  const [count, absent, problem] = [h("span.note"), h("div"), complaint(list)];
  const resume = h("button", { type: "button", hidden: true, onclick: () => (toEnd(), pause(false), list.focus()) }, "Resume");
  const element = h("section.card", { hidden: true }, h("div.bar.steady", h("h2", "Lines"), count, resume), problem.element, absent, list);
  const isAtEnd = () => list.scrollTop + list.clientHeight >= list.scrollHeight - 4;
  const toEnd = () => (list.scrollTop = list.scrollHeight);

  function pause(wanted) {
    if (paused === wanted) return;
    paused = wanted;
    describe();
    if (!paused) look();
  }

  function describe() {
    resume.hidden = !paused || (finished && seen === total);
    const kept = list.querySelectorAll("[data-kind=line], [data-kind=stderr], [data-kind=context]").length;
    if (!resume.hidden) refill(count, `Paused; ${counted(total - seen, "new line")}`);
    else refill(count, kept < total - notes && `${number(kept)} of ${counted(total - notes, "line")}`);
  }

  function append(lines) {
    const missed = total - seen - lines.length;
    if (missed > 0) list.append(h("div.skipped", `${counted(missed, "earlier line")} not shown`));
    list.append(...lines.map(row));
    [seen, chars] = [total, list.textContent.length];
    for (let extra = list.childElementCount - MOST_LINES - 1; extra > 0 || chars > MOST_CHARS; extra--) {
      chars -= list.firstChild.textContent.length;
      list.firstChild.remove();
    }
    toEnd();
  }

  function look() {
    looking?.abort();
    const [current, isLast] = [(looking = new AbortController()), finished];
    let isPeek;
    const path = () => ((isPeek = paused) ? `lines/${id}` : `lines/${id}?seen=${seen}`);
    const show = (found) => {
      const rows = [...found.lost.map((each) => absence("lost", each)), ...found.gaps.map((each) => absence("gap", each))];
      [total, notes, element.hidden] = [found.total, found.notes, !found.total];
      refill(absent, rows.length > 0 && h("ul.absent", rows));
      if (!isPeek && !paused && total > seen) append(found.lines);
      describe();
      if (isLast) current.abort();
    };
    watch(path, current.signal, show, (error) => (problem.show(error), error && isLast && current.abort()), LOOK_MS);
  }

  // A list that was out of the page has lost its scroll position.
  new ResizeObserver(() => paused || toEnd()).observe(list);
  look();
  return { element, finish: () => ((finished = true), look()) };
}
