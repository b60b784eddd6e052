// A query's answer: who is in it, its value, and its tree.

import { canChart, chart } from "./chart.js";
import { badge, card, counted, duration, empty, fill, h, number, preformatted, switcher } from "./dom.js";
import { table } from "./table.js";
import { tree } from "./tree.js";

const LARGE_CHARS = 24;
let preferred = "Table";

export function resultOf({ id, form, result }) {
  const [switches, shown] = valueOf(result);
  const account = [
    `${number(result.answered)} of ${counted(result.expected, "peer")} answered in ${duration(result.elapsed)}`,
    result.stopped_early && "stopped early",
  ];
  const absent = ["failed", "missing", "skipped"].flatMap((state) => result[state].map((group) => absence(state, group)));
  absent.push(...result.notes.map((note) => absence("note", note)));
  const title = h("h2", form.task, " ", badge(result.complete ? "complete" : "incomplete"));
  return [
    h(
      "section.card.result",
      h("div.bar", title, h("span.note.account", { role: "status" }, account.filter(Boolean).join(", ")), switches),
      h("p.note.lines.asked", asked(form)),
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

function valueOf({ value, measure }) {
  if (!value) return [null, empty("No peer gave a value.")];
  const notes = [value.note, value.cut].map((text) => text && h("p.note.lines", text));
  const alone = value.text ?? (!value.columns.length && value.rows.length === 1 && value.rows[0].length === 1 ? value.rows[0][0] : null);
  if (alone === "") return [null, [empty("The value is empty text."), notes]];
  if (alone !== null) {
    return [null, [alone.length <= LARGE_CHARS && !alone.includes("\n") ? h("p.large", alone) : preformatted(alone, "Value"), notes]];
  }
  if (!value.rows.length || !value.numeric.length) return [null, [empty("The value has no rows."), notes]];
  const draw = (text) => (/^[█-▏]+ ?$/.test(text) ? h("span.drawn", text) : text?.includes("\n") ? h("code", text) : text);
  const columns = value.numeric.map((numeric, place) => ({ title: value.columns[place] ?? "", numeric, draw }));
  const asTable = table("Value", columns, value.rows).element;
  if (!canChart(columns, value.rows)) return [null, [asTable, notes]];
  const [place, drawn] = [h("div"), { Table: asTable, Chart: chart(columns, value.rows, measure) }];
  return [switcher("Show as", Object.keys(drawn), preferred, (name) => fill(place, drawn[(preferred = name)])), [place, notes]];
}
