// A table that sorts, and shows a page at a time. New rows keep the order, the page and the focus.

import { fill, h, number } from "./dom.js";

const PAGE_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });

// A column has `title`, and may have `numeric` and `draw(text, row)`. A row is a list of texts.
export function table(label, columns, rows = []) {
  let page = 0, sortedBy = null, sign = 1;
  const cell = (tag, place, ...parts) => h(columns[place].numeric ? `${tag}.numeric` : tag, ...parts);
  const heads = columns.map(({ title }, place) =>
    cell("th", place, { scope: "col" }, title && h("button", { type: "button", onclick: () => sort(place) }, title)),
  );
  const body = h("tbody");
  const head = columns.some(({ title }) => title) && h("thead", h("tr", heads));
  const scroller = h("div.scroller", { tabindex: 0, role: "region", "aria-label": label }, h("table", head, body));
  const range = h("span");
  const turner = (text, step) => h("button.quiet", { type: "button", onclick: () => turn(step) }, text);
  const [previous, next] = [turner("Previous", -1), turner("Next", 1)];
  const pager = h("div.pager", range, previous, next);

  function turn(step) {
    page += step;
    scroller.scrollTop = 0;
    draw();
  }

  function sort(place) {
    sign = place === sortedBy ? -sign : columns[place].numeric ? -1 : 1;
    sortedBy = place;
    heads.forEach((each, at) => (each.ariaSort = at !== place ? null : sign > 0 ? "ascending" : "descending"));
    turn(-page);
  }

  function compare(one, other) {
    const [a, b] = [one[sortedBy] ?? "", other[sortedBy] ?? ""];
    return sign * ((columns[sortedBy].numeric && a - b) || collator.compare(a, b));
  }

  function draw() {
    const last = Math.max(0, Math.ceil(rows.length / PAGE_ROWS) - 1);
    page = Math.max(0, Math.min(page, last));
    const start = page * PAGE_ROWS;
    const shown = (sortedBy === null ? rows : rows.toSorted(compare)).slice(start, start + PAGE_ROWS);
    const focused = body.contains(document.activeElement) && document.activeElement.textContent;
    const drawn = (row) => columns.map(({ draw }, place) => cell("td", place, draw ? draw(row[place], row) : row[place]));
    fill(body, shown.map((row) => h("tr", drawn(row))));
    [...body.querySelectorAll("a, button")].find((each) => each.textContent === focused)?.focus({ preventScroll: true });
    range.textContent = `${number(start + 1)}–${number(start + shown.length)} of ${number(rows.length)}`;
    [pager.hidden, previous.ariaDisabled, next.ariaDisabled] = [last === 0, page === 0, page === last];
  }

  draw();
  return {
    element: h("div.table", scroller, pager),
    show(fresh) {
      rows = fresh;
      draw();
    },
  };
}
