// A query's answer: who is in it, its value, and its tree.

import { call } from "./api.js";
import { canChart, chart } from "./chart.js";
import { badge, card, counted, duration, empty, fill, h, number, preformatted, switcher } from "./dom.js";
import { seriesChart } from "./series.js";
import { pagedTable, table } from "./table.js";
import { takeAway } from "./takeaway.js";
import { tree } from "./tree.js";

const LARGE_CHARS = 24;
const MOMENT = new Intl.DateTimeFormat("sv", { dateStyle: "short", timeStyle: "long" });
let preferred = "Table";

// `state` keeps how the user has sorted and drawn it, for the next answer of a refresh. `narrow` gets a drag across time.
export function resultOf({ id, form, result, time }, state = {}, narrow = null) {
  const [switches, shown] = valueOf(id, result, state, narrow);
  const account = [
    `${number(result.answered)} of ${counted(result.expected, "peer")} answered in ${duration(result.elapsed)}`,
    result.stopped_early && "stopped early",
    result.scope && `limited to ${result.scope}`,
    time && `at ${MOMENT.format(time)}`,
  ];
  const absent = ["failed", "missing", "skipped"].flatMap((state) => result[state].map((group) => absence(state, group)));
  absent.push(...result.notes.map((note) => absence("note", note)));
  const title = h("h2", form.task, " ", badge(result.complete ? "complete" : "incomplete"));
  return [
    h(
      "section.card.result",
      h("div.bar", title, h("span.note.account", { role: "status" }, account.filter(Boolean).join(", ")), switches),
      h("p.note.lines.asked", asked(form)),
      takeAway({ id, form, complete: result.complete, downloads: result.downloads }, state),
      absent.length > 0 && h("ul.absent", absent),
      shown,
    ),
    result.tree.length > 0 && card(["Tree ", h("span.note", `height ${result.height} · query `, h("code", id))], tree(result.tree)),
  ];
}

export function asked({ fields, map_arg, gen_arg, reduce_arg, on, alive }) {
  const given = Object.entries({ ...fields, map_arg, gen_arg, reduce_arg }).filter(([, text]) => text);
  return [...given.map(([name, text]) => `${name}: ${text.trim()}`), `on ${on || "every peer"}${alive ? ", if alive" : ""}`].join(" · ");
}

export function absence(state, { peers, why }) {
  const lines = why.trimEnd().split("\n");
  const line = [badge(state), h("strong", peers), h("span", lines.at(-1))];
  return h("li", lines.length > 1 ? h("details", h("summary", line), preformatted(why, "Error")) : line);
}

function valueOf(id, { value, measure }, state, narrow) {
  if (!value) return [null, empty("No peer gave a value.")];
  const { series, total, unusable = [] } = value; // only SQL has these
  const notes = [
    unusable.map((text) => h("p.hint.lines", text)),
    [value.note, value.cut, !series?.lines && series?.note].map((text) => text && h("p.note.lines", text)),
  ];
  const alone = value.text ?? (!value.columns.length && value.rows.length === 1 && value.rows[0].length === 1 ? value.rows[0][0] : null);
  if (alone === "") return [null, [empty("The value is empty text."), notes]];
  if (alone !== null) {
    return [null, [alone.length <= LARGE_CHARS && !alone.includes("\n") ? h("p.large", alone) : preformatted(alone, "Value"), notes]];
  }
  if (!value.rows.length || !value.numeric.length) return [null, [empty("The value has no rows."), notes]];
  const draw = total ? drawSqlCell : drawCell;
  const columns = value.numeric.map((numeric, place) => ({ title: value.columns[place] ?? "", numeric, draw }));
  const asTable = (total ? sqlTable(id, columns, value, state) : table("Value", columns, value.rows)).element;
  if (series?.lines) return [null, [seriesChart(series, state, narrow), asTable, notes]];
  if (!canChart(columns, value.rows)) return [null, [asTable, notes]];
  const [place, drawn] = [h("div"), { Table: asTable, Chart: chart(columns, value.rows, total ?? value.rows.length, measure, state) }];
  return [switcher("Show as", Object.keys(drawn), preferred, (name) => fill(place, drawn[(preferred = name)])), [place, notes]];
}

function drawCell(text) {
  if (/^[█-▏]+ ?$/.test(text)) return h("span.drawn", text);
  return text?.includes("\n") ? h("code", text) : /^ +\S+$/.test(text) ? h("span.padded", text) : text;
}

const drawSqlCell = (text) => (text === null ? h("span.null", "NULL") : text === "" ? h("span.blank") : drawCell(text));

// The dashboard's process holds all the rows, and sorts them by their types.
function sqlTable(id, columns, { rows, total }, state) {
  const rowsAt = (view) => (view.start === 0 && view.by === null ? rows : call(`sql/rows/${id}`, { method: "POST", body: { ...view } }));
  return pagedTable("Value", columns, () => total, rowsAt, (state.view ??= { start: 0, by: null, descending: false }));
}
