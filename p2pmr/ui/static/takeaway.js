// Taking an answer away: as a file, as a link, or as a command line.

import { linkTo } from "./address.js";
import { call, fetchFile } from "./api.js";
import { complaint, counted, fill, h, number, preformatted } from "./dom.js";

const SAID_MS = 1500;
const SAVING_MS = 60_000;

// `downloads` says what the CSV holds, and how many lines are kept and dropped. `state.line` is the command line while it is open.
export function takeAway({ id, form, complete, downloads: { csv, lines, dropped } = {} }, state = {}) {
  const [problem, line] = [complaint(), h("div.command-line")];
  const action = (label, work) => h("button", { type: "button", onclick: (event) => attempt(event.target, work) }, label);

  async function attempt(button, work) {
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = true;
    await work(button).then(() => problem.show(null), problem.show);
    button.ariaDisabled = false;
  }

  async function save(kind, part = "") {
    const href = URL.createObjectURL(await fetchFile(`answers/${id}${part}/${kind}`));
    // CSV has no place to say that something is missing, so the name does.
    const isWhole = complete && !(dropped && (part || csv === "lines"));
    h("a", { href, download: `${form.task}-${id.slice(0, 8)}${part}${isWhole ? "" : "-incomplete"}.${kind}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
  }

  const copying = (text) => async (button) => {
    await navigator.clipboard.writeText(text);
    button.classList.add("copied");
    setTimeout(() => button.classList.remove("copied"), SAID_MS);
  };

  function showLine(text) {
    state.line = text;
    fill(line, text && [preformatted(text, "Equal command line"), action("Copy", copying(text))]);
    toggle.ariaExpanded = Boolean(text);
  }

  const toggle = action("Command line", async () => showLine(!state.line && (await call("command-line", { method: "POST", body: form }))));
  showLine(state.line);
  const buttons = [
    action("Download CSV", () => save("csv")),
    action("Download JSON", () => save("json")),
    lines > 0 && csv !== "lines" && action("Download lines", () => save("csv", "-lines")),
    action("Copy link", copying(`${location.origin}/${linkTo(form)}`)),
    toggle,
  ];
  const limits = [
    csv === "rendering" && h("small", "The CSV has the value as the task lays it out, which may round it or leave parts out. The JSON has all of it."),
    dropped > 0 && h("p.hint", `A download has only the last ${number(lines)} of ${counted(lines + dropped, "line")}.`),
  ];
  return h("div.takeaway", h("div.actions", { role: "group", "aria-label": "Take it away" }, buttons), limits, problem.element, line);
}
