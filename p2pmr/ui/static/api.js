// Calls to the dashboard's server.

const POLL_MS = 1000;

// Storage is kept apart by port. A cookie would go to every other server on this machine.
export function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  localStorage.token = location.hash.slice("#token=".length);
  history.replaceState(null, "", "#pool");
}

async function fetchText(path, { method, body, signal }) {
  const headers = { Authorization: `Bearer ${localStorage.token}` };
  let response, text;
  try {
    response = await fetch(`/api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new Error("the dashboard does not answer; is `p2pmr ui` still running?");
  }
  if (response.ok) return text;
  const explained = response.headers.get("Content-Type") === "application/json";
  throw new Error(explained ? JSON.parse(text).error : `the dashboard answered with status ${response.status}`);
}

export async function call(path, options = {}) {
  return JSON.parse(await fetchText(path, options));
}

// Until the signal aborts, show each answer that differs from the last. `complain` gets an error or null.
export async function watch(path, signal, show, complain, pause = POLL_MS) {
  let last;
  while (!signal.aborted) {
    const began = performance.now();
    let wait = pause;
    if (!document.hidden) {
      try {
        const text = await fetchText(path, { signal });
        wait = Math.max(pause, 3 * (performance.now() - began)); // what is slow to answer is asked less often
        complain(null);
        if (text !== last) show(JSON.parse(text));
        last = text;
      } catch (error) {
        if (!signal.aborted) complain(error);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}
