// What was run before, to open it again.

import { addressOf } from "./address.js";
import { call, watch } from "./api.js";
import { complaint, empty, fill, h } from "./dom.js";
import { keep } from "./memory.js";
import { asked } from "./result.js";

const SHOWN_CHARS = 600;

// `record(form)` adds to the history, and `element` says so if the dashboard cannot write it.
export function recorder() {
  const { element, show } = complaint();
  const record = (form) => call("history", { method: "POST", body: form }).then(() => show(null), (error) => show(error.refused ? error : null));
  return { element, record };
}

export function historyView() {
  let entries = null;
  const [problem, refused, list] = [complaint(), complaint(), h("div")];
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the history", oninput: draw });
  const clear = h("button", { type: "button", onclick: () => confirm("Remove all that is in the history?") && remove("history") }, "Clear");

  async function remove(path) {
    try {
      await call(path, { method: "DELETE" });
      show(await call("history"));
      refused.show(null);
      filter.focus({ preventScroll: true });
    } catch (error) {
      refused.show(error);
    }
  }

  function entry({ id, time, form }) {
    const when = new Date(1000 * time);
    const onclick = () => form.task === "exec" && keep("arguments/exec", form); // its address lacks the command
    return h(
      "li",
      h("time", { datetime: when.toISOString() }, when.toLocaleString("sv")),
      h("a", { href: addressOf(form), onclick }, h("strong", form.task), h("code", asked(form).slice(0, SHOWN_CHARS))),
      h("button.quiet", { type: "button", onclick: () => remove(`history/${id}`) }, "Remove"),
    );
  }

  function draw() {
    if (!entries) return;
    const words = filter.value.toLowerCase().split(/\s+/);
    const shown = entries.filter(({ form }) => words.every((word) => `${form.task} ${asked(form)}`.toLowerCase().includes(word)));
    fill(list, shown.length ? h("ol.history", shown.map(entry)) : empty(entries.length ? "Nothing matches." : "What you run appears here."));
    clear.disabled = !entries.length;
  }

  function show(fresh) {
    entries = fresh;
    draw();
  }

  const note = h("p.note", "An entry fills in its form, and runs nothing. Commands may hold secrets, so they are here only until the dashboard ends.");
  return {
    element: h("div.stack", problem.element, refused.element, h("section.card", h("div.bar", h("h2", "History"), filter, clear), note, list)),
    enter: (signal) => watch("history", signal, show, problem.show, 3000),
  };
}
