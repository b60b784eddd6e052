// A table that sorts, and shows a page at a time. New rows keep the order, the page and the focus.

import { complaint, fill, h, number } from "./dom.js";

const PAGE_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });

// A column has `title`, and may have `numeric` and `draw(text, row)`. A row is a list of texts.
export function table(label, columns, rows = []) {
  function rowsAt({ start, by, descending }) {
    const compare = (one, other) => (descending ? -1 : 1) * order(one[by] ?? "", other[by] ?? "", columns[by].numeric);
    return (by === null ? rows : rows.toSorted(compare)).slice(start, start + PAGE_ROWS);
  }

  const { element, draw } = pagedTable(label, columns, () => rows.length, rowsAt);
  return { element, show: (fresh) => draw((rows = fresh)) };
}

function order(a, b, numeric) {
  // Long numbers that round to one double differ in their digits.
  return numeric ? a - b || (a < 0 ? -1 : 1) * collator.compare(a, b) : collator.compare(a, b);
}

// `rowsAt(view)` gives the rows of a page, or a promise of them. The table changes `view` as the user turns and sorts.
export function pagedTable(label, columns, total, rowsAt, view = { start: 0, by: null, descending: false }) {
  let asked = 0;
  const cell = (tag, place, ...parts) => h(columns[place].numeric ? `${tag}.numeric` : tag, ...parts);
  const heads = columns.map(({ title }, place) =>
    cell("th", place, { scope: "col" }, title && h("button", { type: "button", onclick: () => sort(place) }, title)),
  );
  const body = h("tbody");
  const problem = complaint(body);
  const head = columns.some(({ title }) => title) && h("thead", h("tr", heads));
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": label }, h("table", head, body));
  const range = h("span");
  const turner = (text, step) => h("button.quiet", { type: "button", onclick: () => turn(view.start + step) }, text);
  const [previous, next] = [turner("Previous", -PAGE_ROWS), turner("Next", PAGE_ROWS)];
  const pager = h("div.pager", range, previous, next);

  function turn(start) {
    view.start = start;
    scroller.scrollTop = 0;
    draw();
  }

  function sort(place) {
    view.descending = place === view.by ? !view.descending : Boolean(columns[place].numeric);
    view.by = place;
    turn(0);
  }

  function draw() {
    const last = Math.max(0, Math.ceil(total() / PAGE_ROWS) - 1) * PAGE_ROWS;
    view.start = Math.max(0, Math.min(view.start, last));
    const [rows, mine] = [rowsAt(view), ++asked];
    if (Array.isArray(rows)) show(rows, last);
    else rows.then((found) => mine === asked && show(found, last), problem.show);
  }

  function show(rows, last) {
    const focused = body.contains(document.activeElement) && document.activeElement.textContent;
    const drawn = (row) => columns.map(({ draw }, place) => cell("td", place, draw ? draw(row[place], row) : row[place]));
    fill(body, rows.map((row) => h("tr", drawn(row))));
    [...body.querySelectorAll("a, button")].find((each) => each.textContent === focused)?.focus({ preventScroll: true });
    heads.forEach((each, at) => (each.ariaSort = at !== view.by ? null : view.descending ? "descending" : "ascending"));
    range.textContent = `${number(view.start + 1)}–${number(view.start + rows.length)} of ${number(total())}`;
    [pager.hidden, previous.ariaDisabled, next.ariaDisabled] = [last === 0, view.start === 0, view.start === last];
    problem.show(null);
  }

  draw();
  return { element: h("div.table", problem.element, scroller, pager), draw };
}
