// What may be typed at a place in a query.

import { call } from "./api.js";
import { followsFrom, tablesIn, tokensOf } from "./sqltext.js";

const MOST_OFFERS = 60;
const FRESH_MS = 60_000;

// `target()` gives the peers to ask about files, and `learned` is called when their columns have come.
export function completer(target, learned) {
  let vocabulary = { tables: [], keywords: [], reserved: [], functions: [] }, known = new Map(), reserved = new Set();
  const described = new Map();
  const keyOf = ({ text }) => JSON.stringify({ table: text, on: target() });
  const spelled = (name) => (/^[a-z_]\w*$/i.test(name) && !reserved.has(name.toLowerCase()) ? name : `"${name.replaceAll('"', '""')}"`);

  // Each column is [name, type]. Until the peers have described a table, it has those that it always has.
  function tablesOf(sql) {
    const named = tablesIn(sql, known).map((each) => {
      const { columns = [], error } = described.get(keyOf(each)) ?? {};
      const always = (each.table || known.get("read_csv"))?.columns ?? [];
      return { ...each, error, columns: [...new Map([...columns, ...always.filter((name) => !columns.some(([own]) => own === name)).map((name) => [name, ""])])] };
    });
    return [...new Map(named.map((each) => [each.text, each])).values()];
  }

  // Ask the peers about each table, but the one that is being typed.
  function describe(sql, caret) {
    for (const each of tablesIn(sql, known).filter(({ hasFiles, start, end }) => hasFiles && !(start < caret && caret < end))) {
      const [key, before] = [keyOf(each), described.get(keyOf(each))];
      if (before && Date.now() - before.asked < FRESH_MS) continue;
      described.set(key, { ...before, asked: Date.now() });
      call("sql/columns", { method: "POST", body: JSON.parse(key) })
        .then((columns) => ({ columns }), ({ message }) => ({ error: message }))
        .then((found) => learned(described.set(key, { ...found, asked: Date.now() })));
    }
  }

  // Gives the span to replace, and offers with `text`, `label`, `detail`, and `back`, the characters after the caret.
  function offersAt(sql, caret) {
    const all = tokensOf(sql);
    const here = all.find(({ kind, start, end }) => start < caret && caret <= end && kind !== "sign");
    if (here && !["word", "quoted"].includes(here.kind)) return { offers: [] };
    const start = here?.start ?? caret;
    const typed = sql.slice(start, caret).replaceAll('"', "").toLowerCase();
    const before = all.filter(({ kind, end }) => kind !== "comment" && end <= start);
    const named = tablesOf(sql);
    const around = named.find((each) => each.table && each.start < start && start < each.end);
    const tables = vocabulary.tables.map(({ names: [name], call }) =>
      call === name ? { text: name, detail: "table" } : { text: `${name}('')`, label: call, detail: "table", back: 2 });
    const columns = named.flatMap((each) => each.columns.map(([name, type]) => ({ text: spelled(name), label: name, detail: type || "column" })));
    const aliases = all.filter((each, at) => each !== here && all[at - 1]?.word === "as" && ["word", "quoted"].includes(each.kind));
    const ctes = all.filter((each, at) => each !== here && all[at + 1]?.word === "as" && all[at + 2]?.text === "(");
    const own = (tokens) => tokens.map(({ text }) => ({ text, detail: "in this query" }));
    const keywords = (words) => words.map((word) => ({ text: word.toUpperCase(), detail: "keyword" }));
    const functions = vocabulary.functions.map((name) => ({ text: `${name}()`, label: name, detail: "function", back: 1 }));

    let groups = [columns, own(aliases), keywords(vocabulary.reserved), functions, keywords(vocabulary.keywords)];
    if (around) groups = [around.table.options.map((name) => ({ text: `${name} := `, label: name, detail: "option" }))];
    else if (before.at(-1)?.word === "as") groups = [];
    else if (before.at(-1)?.word === ".") groups = [columns];
    else if (followsFrom(before, before.length)) groups = [own(ctes), tables];

    const name = (offer) => (offer.label ?? offer.text).toLowerCase();
    const beginning = groups.flatMap((group) => {
      const found = group.filter((offer) => name(offer).startsWith(typed));
      return typed ? found.sort((a, b) => name(a).length - name(b).length) : found;
    });
    const offers = [...beginning, ...(typed.length > 1 ? groups[0] ?? [] : []).filter((offer) => name(offer).includes(typed))];
    const distinct = offers.filter((offer, at) => at < 4 * MOST_OFFERS && offers.findIndex(({ text }) => text === offer.text) === at);
    // A quote that is still open would reach to the end of the query.
    const end = here && (here.kind === "word" || /^".*"$/.test(here.text)) ? here.end : caret;
    return { start, end, offers: distinct.slice(0, MOST_OFFERS), isWhole: offers.some((offer) => name(offer) === typed) };
  }

  return {
    describe,
    offersAt,
    tablesOf,
    spelled,
    isKeyword: (word) => reserved.has(word) || word === "by" || word === "interval",
    isTable: (word) => known.has(word),
    learn(fresh) {
      vocabulary = fresh;
      known = new Map(fresh.tables.flatMap((table) => table.names.map((name) => [name, table])));
      reserved = new Set(fresh.reserved);
    },
  };
}
