// Running a query again and again. Each pause begins when the run before it has ended, so no two overlap.

import { fill, h } from "./dom.js";
import { labelled } from "./form.js";
import { keep, kept } from "./memory.js";

const SECONDS = { off: 0, "5 s": 5, "15 s": 15, "1 min": 60, "5 min": 300 };
const LOOK_MS = 200;

// `place` holds the answer, and `again()` settles when a run has ended.
export function refresher(place, again) {
  let timer, visit, isPressed = false;
  const menu = h("select", { onchange: restart }, Object.entries(SECONDS).map(([label, value]) => h("option", { value }, label)));
  menu.value = kept("refresh") ?? 0;
  place.addEventListener("pointerdown", () => (isPressed = true));
  for (const type of ["pointerup", "pointercancel", "blur"]) addEventListener(type, () => (isPressed = false));

  function restart() {
    clearTimeout(timer);
    keep("refresh", menu.value);
    if (Number(menu.value) && !visit.aborted) timer = setTimeout(tick, 1000 * menu.value);
  }

  async function tick() {
    if (!document.hidden && !visit.aborted) await again();
    restart();
  }

  return {
    element: labelled("Refresh", menu),
    restart,
    during(signal) {
      visit = signal;
      restart();
    },
    turnOff() {
      menu.value = 0;
      restart();
    },
    // Settles when the user is not dragging across the answer, and has none of its text selected.
    async undisturbed(isWanted) {
      const isBusy = () => isPressed || (!getSelection().isCollapsed && place.contains(getSelection().anchorNode));
      while (isWanted() && isBusy()) await new Promise((resolve) => setTimeout(resolve, LOOK_MS));
    },
    // Put in a new answer, and keep the scroll positions and the focus of the old one.
    redraw(parts) {
      const all = (selector) => [...place.querySelectorAll(selector)];
      const scrolls = all(".scroller, .bars, .calls").map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
      const focused = all("button, select, [tabindex]").indexOf(document.activeElement);
      fill(place, parts);
      all(".scroller, .bars, .calls").forEach((each, at) => each.scrollTo(...(scrolls[at] ?? [0, 0])));
      all("button, select, [tabindex]")[focused]?.focus({ preventScroll: true });
    },
  };
}
