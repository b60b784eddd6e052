// Lines over time, drawn by uPlot.

import { fill, h } from "./dom.js";
import uPlot from "./uplot/uPlot.esm.js";

const HEIGHT = 250;
const LEAST_DRAG_PX = 6;
// These read well on both themes, so a change of theme needs no new drawing.
const COLOURS = ["#6674f0", "#e8890c", "#14a67e", "#e8506b", "#1fa5d6", "#a866e0", "#9aa312", "#d968b4", "#a9764f", "#7f8aa5"];
const DASHES = [[], [7, 4], [2, 4]];
const AXIS = { stroke: "#7f879e", grid: { stroke: "#7f879e26", width: 1 }, ticks: { show: false } };
// For each size of step, in seconds: a tick's form, and what it gains in a new year, month or day.
const TICKS = [
  [365 * 86400, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * 86400, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [86400, "{MMM} {D}", "\n{YYYY}", null, null, null, null, null, 1],
  ...[[60, ""], [1, ":{ss}"], [0.001, ":{ss}.{fff}"]].map(([step, rest]) => [step, `{HH}:{mm}${rest}`, "\n{YYYY}-{MM}-{DD}", null, "\n{MMM} {D}", null, null, null, 1]),
];
const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 6 });

// `state.only` names the one line that is shown, if any. `narrow` gets the first and the last time that a drag covers.
export function seriesChart({ title, zone, times, stamps, has_buckets: hasBuckets, lines, note }, state, narrow) {
  let plot;
  const places = hasBuckets ? withGaps(times) : [...times.keys()];
  const data = [
    places.map((place, at) => (place === null ? (times[places[at - 1]] + times[places[at + 1]]) / 2 : times[place])),
    ...lines.map(({ values }) => places.map((place) => (Number.isFinite(Number(values[place] ?? NaN)) ? Number(values[place]) : null))),
  ];
  const colour = (at) => COLOURS[at % COLOURS.length];
  const dash = (at) => DASHES[Math.floor(at / COLOURS.length)];
  const isShown = ({ name }) => name === state.only || !lines.some((each) => each.name === state.only);
  const [stamp, readings] = [h("time"), lines.map(() => h("b"))];
  const keys = lines.map(({ name }, at) => {
    const swatch = h("i", { style: { borderColor: colour(at), borderTopStyle: ["solid", "dashed", "dotted"][DASHES.indexOf(dash(at))] } });
    return h("button", { type: "button", onclick: () => isolate(name === state.only ? null : name) }, swatch, h("span.clipped", name), readings[at]);
  });
  const canvas = h("div.plot", { role: "img", "aria-label": `${title} over time, from ${stamps[0]} to ${stamps.at(-1)}` });

  function isolate(name) {
    state.only = name;
    lines.forEach((line, at) => {
      keys[at].ariaPressed = isShown(line);
      plot?.setSeries(at + 1, { show: isShown(line) });
    });
  }

  // Show the exact values under the cursor, or else the last ones.
  function read(index) {
    const place = index == null ? times.length - 1 : places[index] ?? places[index - 1];
    stamp.textContent = stamps[place];
    lines.forEach(({ values }, at) => fill(readings[at], values[place] ?? "–"));
  }

  function select({ select: { left, width } }) {
    const [from, to] = [left, left + width].map((x) => plot.posToVal(x, "x"));
    // A drag to an edge takes the point on it, whatever the rounding.
    const isIn = (time) => (time >= from || left < 1) && (time <= to || left + width > plot.over.clientWidth - 1);
    const covered = stamps.filter((_, place) => isIn(times[place]));
    plot.setSelect({ width: 0, height: 0 }, false);
    if (width >= LEAST_DRAG_PX && covered.length) narrow(covered[0], covered.at(-1));
  }

  const options = (width) => ({
    width,
    height: HEIGHT,
    padding: [10, 28, 0, 0],
    legend: { show: false },
    tzDate: (seconds) => uPlot.tzDate(new Date(1000 * seconds), zone ?? "UTC"),
    cursor: { y: false, drag: { x: Boolean(narrow), setScale: false }, bind: { dblclick: () => null } },
    scales: {
      x: { range: (_, low, high) => (times.length > 1 ? [low, high] : [times[0] - 60, times[0] + 60]) },
      y: { range: (_, low, high) => uPlot.rangeNum(Math.min(0, low), Math.max(0, high) || Number(!low), 0.1, true) },
    },
    axes: [{ ...AXIS, values: TICKS, space: 80, size: 44 }, { ...AXIS, size: 58, values: (_, ticks) => ticks.map(compact.format) }],
    series: [{}, ...lines.map((line, at) => ({ show: isShown(line), spanGaps: !hasBuckets, stroke: colour(at), dash: dash(at), width: 1.6, points: { size: 5, fill: colour(at), filter: alone } }))],
    hooks: { setCursor: [({ cursor }) => read(cursor.idx)], setSelect: narrow ? [select] : [] },
  });

  // Out of the page it has no width, and then uPlot's listeners go.
  new ResizeObserver(([{ contentRect: { width } }]) => {
    if (!width) plot = plot?.destroy();
    else if (plot) plot.setSize({ width, height: HEIGHT });
    else plot = new uPlot(options(width), data, canvas);
  }).observe(canvas);
  isolate(state.only);
  read();
  const hint = [zone && `Times in ${zone}.`, narrow && times.length > 1 && "Drag across the chart to narrow the query.", note];
  return h(
    "figure.series",
    h("figcaption.bar", h("strong", title), h("small", hint.filter(Boolean).join(" "))),
    canvas,
    h("div.legend", { role: "group", "aria-label": "Lines" }, stamp, keys),
  );
}

// The places of the times, with null where a step is missing, so that no line crosses a time that has no row.
function withGaps(times) {
  const least = times.reduce((step, time, at) => (time > times[at - 1] ? Math.min(step, time - times[at - 1]) : step), Infinity);
  return times.flatMap((time, at) => (time - times[at - 1] >= 1.5 * least ? [null, at] : [at]));
}

// The points to mark: all if there is room, and else those that no line reaches.
function alone({ data }, line, hasRoom) {
  const values = data[line];
  return hasRoom ? null : [...values.keys()].filter((at) => values[at] !== null && values[at - 1] == null && values[at + 1] == null);
}
