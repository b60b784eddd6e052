// The SQL view: the editor, its target, and the answer, which can refresh by itself.

import { addressKeeper, linkTo } from "./address.js";
import { call, watch } from "./api.js";
import { completer as newCompleter } from "./completion.js";
import { card, complaint, empty, fill, h } from "./dom.js";
import { editor as newEditor } from "./editor.js";
import { labelled } from "./form.js";
import { guide as newGuide } from "./guide.js";
import { recorder } from "./history.js";
import { keep, kept } from "./memory.js";
import { newId, query } from "./outcome.js";
import { refresher } from "./refresh.js";
import { resultOf } from "./result.js";
import { hasParameters, narrowed, narrowing } from "./sqltext.js";
import { isRunKey, targetInputs } from "./target.js";

const MOST_ANSWERS = 10;
const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

export function sqlView() {
  let shown = null, state = {}, running = null, waiting = false, failed = null;
  const answers = new Map(); // by address, so that Back has an answer without a run
  const target = targetInputs(() => "sql");
  const completer = newCompleter(() => target.read().on, learned);
  const editor = newEditor(completer);
  const guide = newGuide(editor, completer, editor.replace);
  const zone = h("input", { type: "text", placeholder: OWN_ZONE, list: "zones" });
  const zones = h("datalist", { id: "zones" }, ["UTC", ...Intl.supportedValuesOf("timeZone")].map((value) => h("option", { value })));
  const params = h("textarea", { rows: 1 });
  const paramsField = labelled("Parameters", params, 'JSON: {"least": 500} for $least, or [500] for ? and $1.');
  const [place, progress, range, age] = [h("div.stack.outcome"), h("div.stack.running"), h("div.narrowed"), h("p.note.age")];
  const [problem, unreachable, log] = [complaint(place), complaint(), recorder()];
  const start = h("button.primary", { type: "submit", title: "Ctrl+Enter" }, "Run");
  const refresh = refresher(place, () => (running || !shown ? null : run(shown.form, true)));
  const address = addressKeeper("sql", read);
  const form = h(
    "form.card.asking",
    { onsubmit: submit, oninput: edited, onkeydown: (event) => isRunKey(event) && submit(event) },
    editor.element,
    problem.element,
    range,
    paramsField,
    h("div.settings", target.on, labelled("Time zone", zone), zones, target.timeout, refresh.element, start),
    h("div.bar", target.alive, target.who, h("small.keys", "Ctrl+Space completes, Ctrl+Enter runs")),
  );

  function read() {
    const fields = { query: editor.input.value, query_zone: zone.value.trim() || OWN_ZONE };
    if (params.value.trim() && hasParameters(fields.query)) fields.params = params.value;
    return { task: "sql", fields, ...target.read() };
  }

  function write({ fields, ...rest }) {
    editor.write(fields.query ?? "");
    zone.value = fields.query_zone ?? OWN_ZONE;
    params.value = fields.params ?? "";
    target.write(rest);
    changed();
  }

  function learned() {
    editor.update();
    guide.update();
  }

  function edited({ target: input }) {
    if (refresh.element.contains(input)) return;
    address.edited();
    changed();
    if (input === editor.input) completer.describe(input.value, input.selectionStart);
  }

  function changed() {
    const [typed, parts] = [read(), narrowing(editor.input.value)];
    keep("sql", typed);
    paramsField.hidden = !hasParameters(editor.input.value);
    guide.update();
    const widen = () => ask(parts.wide);
    fill(range, parts && [h("span", `Narrowed to ${parts.first} – ${parts.last}`), h("button", { type: "button", onclick: widen }, "Widen")]);
    const isOther = shown && linkTo(shown.form) !== linkTo(typed);
    place.classList.toggle("as-typed", !isOther);
    fill(age, isOther && "The answer below is that of the query as it last ran.");
  }

  function ask(sql) {
    editor.replace(sql);
    submit();
  }

  async function submit(event) {
    event?.preventDefault();
    if (waiting || !form.reportValidity()) return;
    const asked = read();
    address.ran();
    log.record(asked);
    start.ariaDisabled = waiting = true;
    await running?.stop();
    await run(asked, false);
    start.ariaDisabled = waiting = false;
    completer.describe(asked.fields.query, -1);
    refresh.restart();
  }

  // A run that the user starts takes the place of a refresh that is under way.
  function run(asked, isRefresh) {
    const id = newId();
    let isWanted = true;
    progress.classList.toggle("again", isRefresh);
    const ended = query(id, asked, progress)
      .then(async (result) => {
        if (isRefresh) await refresh.undisturbed(() => isWanted);
        if (!isWanted) return;
        show({ id, form: asked, result, time: Date.now() }, isRefresh);
        if (!isRefresh || failed === linkTo(asked)) problem.show(null); // that of a newer query stays
      })
      .catch((error) => isWanted && refuse(asked, error))
      .finally(() => (running = void fill(progress)));
    const stop = () => {
      isWanted = false;
      call(`queries/${id}`, { method: "DELETE" }).catch(() => {});
      return ended;
    };
    running = { stop };
    return ended;
  }

  async function refuse(asked, { message, refused }) {
    const sql = asked.fields.query;
    failed = linkTo(asked);
    const spans = refused ? await call("sql/places", { method: "POST", body: { query: sql, message } }).catch(() => []) : [];
    const where = sql === editor.input.value ? editor.point(spans) : "";
    problem.show({ message: where ? where + message.replace(/\n.*\n *\^$/, "") : message });
  }

  function show(last, isRefresh) {
    shown = last;
    if (!isRefresh) state = {};
    const narrow = (first, final) => ask(narrowed(last.form.fields.query, last.result.value.series.column, first, final));
    const parts = last ? resultOf(last, state, narrow) : card("Result", empty("Write a query, or start from an example. Nothing runs until you press Run."));
    if (isRefresh) refresh.redraw(parts);
    else fill(place, parts);
    changed();
    if (!last) return;
    keep("sql/last", last);
    answers.delete(linkTo(last.form));
    answers.set(linkTo(last.form), last);
    if (answers.size > MOST_ANSWERS) answers.delete(answers.keys().next().value);
  }

  function learn(vocabulary) {
    completer.learn(vocabulary);
    guide.learn(vocabulary);
    learned();
  }

  write(kept("sql") ?? { fields: {} });
  show(kept("sql/last"));
  return {
    element: h("div.stack", unreachable.element, log.element, h("div.sql", h("div.stack", form, progress, age, place), guide.element)),
    enter(signal, _, search) {
      const linked = address.entered(search);
      if (linked && linkTo(linked) !== linkTo(read())) {
        refresh.turnOff();
        running?.stop();
        problem.show(null);
        write(linked);
        show(answers.get(linkTo(read())) ?? null);
      }
      target.preview(signal);
      refresh.during(signal);
      watch("sql/vocabulary", signal, learn, unreachable.show, 30_000);
    },
  };
}
