// Reading and rewriting the text of a query. It may be half typed, so nothing here parses it.

const TOKEN = new RegExp(
  [
    /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))/,
    /(?<string>[eE]'(?:[^'\\]|\\[^]|'')*'?|'(?:[^']|'')*'?|\$(?<tag>[a-zA-Z_]*)\$[^]*?(?:\$\k<tag>\$|$))/,
    /(?<quoted>"(?:[^"]|"")*"?)/,
    /(?<number>\d[\d_.]*)/,
    /(?<word>[\p{L}_][\p{L}\p{M}\p{N}_]*)/u,
    /(?<sign>\S)/,
  ].map(({ source }) => source).join("|"),
  "gu",
);
const NARROWED = /^SELECT \* FROM \(\n([^]*)\n\) WHERE ("(?:[^"]|"")*"|#\d+) BETWEEN '([^']*)' AND '([^']*)'\s*$/;

export const tokensOf = (sql) =>
  Array.from(sql.matchAll(TOKEN), ({ 0: text, index: start, groups }) => ({
    kind: Object.keys(groups).find((kind) => groups[kind]),
    word: text.toLowerCase(),
    text,
    start,
    end: start + text.length,
  }));

const codeOf = (sql) => tokensOf(sql).filter(({ kind }) => kind !== "comment");

export const hasParameters = (sql) => codeOf(sql).some(({ text }) => text === "$" || text === "?");

// The tables that a query names, each with its text. `known` has the entry of each name, and a quoted path has none.
export function tablesIn(sql, known) {
  const tokens = codeOf(sql);
  return tokens.flatMap(({ kind, word, text, start, end }, at) => {
    const table = kind === "word" && known.get(word);
    const isPath = ["string", "quoted"].includes(kind) && /[./].*['"]$/.test(text) && followsFrom(tokens, at);
    if (isPath || (table && !table.call.includes("("))) return [{ table, text, start, end, hasFiles: isPath }];
    if (!table || tokens[at + 1]?.text !== "(") return [];
    let depth = 0;
    const last = tokens.slice(at + 1).find((each) => !(depth += (each.text === "(") - (each.text === ")")));
    return [{ table, text: sql.slice(start, last?.end ?? end), start, end: last?.end ?? end, hasFiles: Boolean(last) }];
  });
}

// Whether a table belongs at this place among the tokens.
export function followsFrom(tokens, at) {
  const clause = tokens.slice(0, at).findLast(({ word }) => ["select", "from", "where", "by", "on", "using", "having", "("].includes(word));
  return ["from", "join"].includes(tokens[at - 1]?.word) || (tokens[at - 1]?.word === "," && clause?.word === "from");
}

// The filter goes round the whole query, so that windows, limits and whole buckets keep the values that were drawn.
export function narrowed(sql, column, first, last) {
  const before = narrowing(sql);
  const tokens = codeOf(sql);
  const ending = tokens.slice(tokens.findLastIndex(({ text }) => text !== ";") + 1);
  const bare = ending.reduceRight((text, { start, end }) => text.slice(0, start) + text.slice(end), sql).trimEnd();
  return `SELECT * FROM (\n${before?.column === column ? before.wide : bare}\n) WHERE ${column} BETWEEN '${first}' AND '${last}'`;
}

// The parts of a query that `narrowed` wrote, or null.
export function narrowing(sql) {
  const [, wide, column, first, last] = NARROWED.exec(sql) ?? [];
  let depth = 0;
  const isWhole = wide && codeOf(wide).every(({ text }) => (depth += (text === "(") - (text === ")")) >= 0);
  return isWhole ? { wide, column, first, last } : null;
}
