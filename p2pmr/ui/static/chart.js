// A table's rows as bars, and a phase's tasks as columns.

import { fill, h, number, percent } from "./dom.js";

const MOST_BARS = 100;
const MOST_LACKING = 3;

export const canChart = (columns, rows) => rows.length > 1 && columns.some(({ numeric }) => numeric);

// `total` counts also the rows that are not given. `state` keeps the columns that the user picks.
export function chart(columns, rows, total, measure, state) {
  const all = columns.map((column, place) => ({ ...column, place, name: column.title || `column ${place + 1}` }));
  const numeric = all.filter((column) => column.numeric);
  const size = all[state.size] ?? numeric.findLast(({ title }) => title === measure) ?? numeric.at(-1);
  const name = all[state.name] ?? all.findLast((column) => column.title && !column.numeric) ?? all.find((column) => column !== size) ?? size;
  const picker = (some, chosen) =>
    h("select", { onchange: draw }, some.map((each) => h("option", { value: each.place, selected: each === chosen }, each.name)));
  const [sizes, names, bars] = [picker(numeric, size), picker(all, name), h("div.bars", { tabindex: 0, role: "region", "aria-label": "Chart" })];

  function draw() {
    [state.size, state.name] = [sizes.value, names.value];
    const shown = rows.slice(0, MOST_BARS);
    // Halved, so that the span of the largest doubles is one too.
    const lengths = shown.map((row) => row[sizes.value] / 2).map((length) => (Number.isFinite(length) ? length : 0));
    const low = Math.min(0, ...lengths);
    const span = Math.max(0, ...lengths) - low || 1;
    const style = (length) => ({ marginLeft: percent((Math.min(0, length) - low) / span), width: percent(Math.abs(length) / span) });
    fill(
      bars,
      shown.map((row, at) => [
        h("span.clipped", { title: row[names.value] }, row[names.value]),
        h("span.lane", h("i", { style: style(lengths[at]) })),
        h("span.numeric.clipped", row[sizes.value]),
      ]),
    );
  }

  draw();
  const cut = total > MOST_BARS && h("span", `the first ${MOST_BARS} rows`);
  return h("div.chart", bars, h("div.pager", cut, h("label", "Bars ", sizes), h("label", "Labels ", names)));
}

// `bars` has [task, size, whether it stands out], or null where nothing is known. `unfinished` has tasks' states.
export function skew({ bars, step, mean }, unfinished, unit, measure, format) {
  const [task, largest, hot] = bars.filter(Boolean).reduce((a, b) => (b[1] > a[1] ? b : a));
  const column = (bar) =>
    bar
      ? h("i", { title: `${unit} ${bar[0]}: ${format(bar[1])}`, class: bar[2] && "outlier", style: { height: percent(bar[1] / largest) } })
      : h("i.pending");
  const ratio = `${(largest / mean).toFixed(1)}× the mean`;
  const lacking = Object.entries(unfinished).filter(([other]) => !bars[Math.floor(other / step)]);
  const summary = [
    `The largest${bars.includes(null) ? " so far" : ""} is ${unit} ${task}${unfinished[task] ? ` (${unfinished[task]})` : ""}, with ${format(largest)}.`,
    ...lacking.slice(0, MOST_LACKING).map(([other, state]) => `Not counted: ${unit} ${other} (${state}).`),
  ].join(" ");
  return h(
    "figure.skew",
    h("figcaption.bar", h("span", `${measure} by ${unit}`), h("strong", { "data-state": hot && "suspect" }, ratio)),
    h("div.columns", { role: "img", "aria-label": summary }, bars.map(column), h("b", { style: { bottom: percent(mean / largest) } })),
    h("small", summary, step > 1 && ` A bar is the largest of ${number(step)}.`),
  );
}
