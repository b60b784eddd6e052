// The inputs that say which peers run a query and for how long, and how many peers that is.

import { watch } from "./api.js";
import { counted, fill, h } from "./dom.js";
import { labelled } from "./form.js";

const TYPING_MS = 200;
const DEFAULT_TIMEOUT = 60;

export function targetInputs(taskName) {
  let previewing = new AbortController(), visit, typing;
  const on = h("input", { type: "text", placeholder: "every peer", oninput: previewSoon });
  const timeout = h("input", { type: "number", placeholder: DEFAULT_TIMEOUT, min: 0, step: "any" });
  const alive = h("input", { type: "checkbox", onchange: () => preview() });
  const who = h("small.who", { "aria-live": "polite" });

  function previewSoon() {
    clearTimeout(typing);
    typing = setTimeout(preview, TYPING_MS);
  }

  // Keep the count current until the signal aborts. By default that is the signal of the call before.
  function preview(signal = visit) {
    visit = signal;
    previewing.abort();
    previewing = new AbortController();
    const asked = new URLSearchParams({ on: on.value, alive: alive.checked, task: taskName() });
    const showWho = ({ count, absent }) =>
      fill(who, [`${counted(count, "peer")} would run`, ...absent.map(({ why, peers }) => `${why}: ${peers}`)].join("; "));
    watch(`target?${asked}`, AbortSignal.any([visit, previewing.signal]), showWho, (error) => error && fill(who, error.message));
  }

  return {
    on: labelled("Target", on),
    timeout: labelled("Timeout (s)", timeout),
    alive: labelled("Leave out dead and stopped peers", alive),
    who,
    preview,
    followsLogs: (follows) => (timeout.placeholder = follows ? "7 days" : DEFAULT_TIMEOUT),
    read: () => ({ on: on.value, alive: alive.checked, timeout: timeout.value ? timeout.valueAsNumber : undefined }),
    write(form) {
      [on.value, timeout.value, alive.checked] = [form.on ?? "", form.timeout ?? "", Boolean(form.alive)];
    },
  };
}

export const isRunKey = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey);
