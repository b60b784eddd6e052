// Calls to the dashboard's server.

const POLL_MS = 1000;
const LONGEST_PAUSE_MS = 3000;
const PATIENCE_MS = 4000;
let tokenChecked;

const bearing = (token) => ({ Authorization: `Bearer ${token}` });

// Storage is kept apart by port. A cookie would go to every other server on this machine.
// The page stays at `before`, so that a shared link that was opened too early is not lost.
export function takeToken(before) {
  if (!location.hash.startsWith("#token=")) return;
  const token = location.hash.slice("#token=".length);
  history.replaceState(null, "", before || "#pool");
  // That of an earlier start must not replace the one that other tabs use.
  tokenChecked = fetch("/api/token", { headers: bearing(token) }).then(({ ok }) => ok && (localStorage.token = token), () => {});
}

// An error is `refused` if asking again would not help.
async function request(path, { method, body, signal }, read = (response) => response.text()) {
  await tokenChecked;
  const headers = bearing(localStorage.token);
  let response, content;
  try {
    response = await fetch(`/api/${path}`, { method, headers, signal, body: body && JSON.stringify(body) });
    content = await (response.ok ? read(response) : response.text());
  } catch {
    throw new Error("the dashboard does not answer; is `p2pmr ui` still running?");
  }
  if (response.ok) return content;
  const explained = response.headers.get("Content-Type") === "application/json";
  const error = new Error(explained ? JSON.parse(content).error : `the dashboard answered with status ${response.status}`);
  throw Object.assign(error, { refused: response.status === 400 });
}

export async function call(path, options = {}) {
  return JSON.parse(await request(path, options));
}

export const fetchFile = (path) => request(path, {}, (response) => response.blob());

// Until the signal aborts, show each answer that differs from the last. `complain` gets an error or null.
// The path may be a function that gives it. A pause of 0 is for an answer that the server holds back until it is due.
export async function watch(path, signal, show, complain, pause = POLL_MS) {
  let last, took = 0, usual = 0;
  while (!signal.aborted) {
    const began = performance.now();
    let wait = pause || POLL_MS;
    if (!document.hidden) {
      const late = new Error("the answer is overdue, so what is shown may be old; still trying");
      const overdue = setInterval(complain, Math.max(PATIENCE_MS, 2 * usual), late);
      try {
        const text = await request(path.call?.() ?? path, { signal });
        if (signal.aborted) return;
        const elapsed = performance.now() - began;
        [usual, took] = [Math.min(took, elapsed), elapsed]; // one long outage must not delay the notice of the next
        wait = pause && Math.max(pause, Math.min(3 * took, LONGEST_PAUSE_MS)); // what is slow to answer is asked less often
        complain(null);
        if (text !== last) show(JSON.parse(text));
        last = text;
      } catch (error) {
        last = null;
        if (!signal.aborted) complain(error);
      } finally {
        clearInterval(overdue);
      }
    }
    await new Promise((resolve) => setTimeout(resolve, wait));
  }
}
