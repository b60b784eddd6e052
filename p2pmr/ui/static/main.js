// The views, and which one the address names.

import { takeToken } from "./api.js";
import { historyView } from "./history.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";
import { poolView } from "./pool.js";
import { queryView } from "./query.js";
import { sqlView } from "./sql.js";

takeToken();

// Each has `element`, and `enter(signal, rest, search)` for the address #view/rest?search. The signal aborts when the user leaves.
const views = { pool: poolView(showScope), sql: sqlView(), query: queryView(), jobs: jobsView(), history: historyView() };
let visit = new AbortController();

function route(event) {
  takeToken(event && new URL(event.oldURL).hash.replace(/^#token=.*/, ""));
  const [, asked, rest, search] = /^#?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash);
  const name = Object.hasOwn(views, asked) ? asked : "pool";
  const view = name === "jobs" && rest ? jobView(rest) : views[name];
  visit.abort();
  visit = new AbortController();
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · p2pmr`;
  }
  const main = document.querySelector("main");
  if (!main.contains(view.element)) {
    const hadFocus = main.contains(document.activeElement);
    main.replaceChildren(view.element);
    if (hadFocus) Object.assign(view.element, { tabIndex: -1 }).focus();
  }
  view.enter(visit.signal, rest, search);
}

function showScope(scope) {
  Object.assign(document.querySelector("#scope"), { textContent: `Limited to ${scope}`, hidden: !scope });
}

function offerThemes(button) {
  const themes = ["system", "light", "dark"];
  const apply = (theme) => {
    document.documentElement.dataset.theme = localStorage.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  button.onclick = () => apply(themes[(themes.indexOf(localStorage.theme) + 1) % themes.length]);
  apply(themes.includes(localStorage.theme) ? localStorage.theme : "system");
}

// A double click or a held key runs nothing twice, however quick the first run was.
function ignoreRepeats(event) {
  if (!(event.type === "click" ? event.detail > 1 && event.target.closest(".primary") : event.repeat && event.key === "Enter")) return;
  event.preventDefault();
  event.stopPropagation();
}

for (const type of ["click", "keydown"]) addEventListener(type, ignoreRepeats, { capture: true });
offerThemes(document.querySelector("#theme"));
addEventListener("hashchange", route);
route();
