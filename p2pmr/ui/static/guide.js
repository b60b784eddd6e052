// Beside the editor: examples to start from, the columns of the query's tables, and all the tables.

import { fill, h } from "./dom.js";

const EXAMPLES = {
  "Load and memory": `SELECT peer, load_per_cpu, memory_used_percent, uptime_days
FROM peers ORDER BY load_per_cpu DESC`,
  "Fullest disks": `SELECT peer, mount, used_percent
FROM disks WHERE NOT duplicate ORDER BY used_percent DESC LIMIT 20`,
  "Largest processes": `SELECT peer, pid, name, memory // 1048576 AS mebibytes
FROM processes WHERE NOT duplicate ORDER BY memory DESC LIMIT 20`,
  "Process starts over time": `SELECT date_trunc('minute', started) AS minute, peer, count(*) AS started
FROM processes WHERE NOT duplicate
GROUP BY ALL ORDER BY minute, peer`,
  "Errors in access.log": `SELECT time_bucket(INTERVAL 1 MINUTE, time) AS minute, peer, count(*) FILTER (status >= 500) AS errors
FROM access_log('access.log*') WHERE time > now() - INTERVAL 3 HOUR
GROUP BY ALL ORDER BY minute, peer`,
  "Slow URLs in access.log": `SELECT path, count(*) AS requests, approx_quantile(duration, 0.99) AS p99
FROM access_log('access.log*')
GROUP BY path ORDER BY p99 DESC LIMIT 10`,
};

export function guide(editor, completer, start) {
  const [named, all] = [h("div.named"), h("div")];
  const inserting = (label, text, back, title) => h("button.link", { type: "button", title, onclick: () => editor.insert(text, back) }, label);
  const columns = (some) => h("ul.names", some.map(([name, type]) => h("li", inserting(name, completer.spelled(name)), h("small.clipped", { title: type }, type))));
  const examples = Object.entries(EXAMPLES).map(([title, sql]) => h("li", h("button.link", { type: "button", onclick: () => start(sql) }, title)));

  function table({ names: [name], call, columns: own, more }) {
    const use = inserting("Insert", call === name ? name : `${name}('')`, call === name ? 0 : 2);
    return h("details", h("summary", h("code", call)), h("p.note", more && `Also ${more.toLowerCase()}. `, use), columns(own.map((each) => [each, ""])));
  }

  return {
    element: h(
      "aside.card.guide",
      h("h2", "Examples"),
      h("ul", { "aria-label": "Examples" }, examples),
      named,
      h("h2", "Tables"),
      all,
    ),
    learn: ({ tables }) => fill(all, tables.map(table)),
    update() {
      const tables = completer.tablesOf(editor.input.value);
      const one = ({ text, error, columns: own }) => [h("code.clipped", { title: text }, text), error && h("small", error), columns(own)];
      fill(named, tables.length > 0 && h("h2", "In this query"), tables.map(one));
    },
  };
}
