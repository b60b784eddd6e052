// A form as the part of the address after the #, which a browser sends to no server.

import { keep, kept } from "./memory.js";

const PLAIN = ["on", "timeout", "map_arg", "gen_arg", "reduce_arg"];
const SQL_FIELDS = ["query", "query_zone", "params"];
const FIELD = "arg.";
const TYPING_MS = 200;

export const viewOf = ({ task, fields, map_arg, gen_arg, reduce_arg }) =>
  task === "sql" && !(map_arg || gen_arg || reduce_arg) && Object.keys(fields).every((name) => SQL_FIELDS.includes(name)) ? "sql" : "query";

export function linkTo(form, view = viewOf(form)) {
  const fields = Object.entries(form.fields).map(([name, text]) => [view === "sql" ? name : FIELD + name, text]);
  const pairs = [["task", view !== "sql" && form.task], ...fields, ...PLAIN.map((name) => [name, form[name]]), ["alive", form.alive]];
  return `#${view}?${new URLSearchParams(pairs.filter(([, value]) => value))}`;
}

// The browser keeps each address in its own history, so that of a command lacks the command, which may hold a secret.
export const addressOf = (form, view) => linkTo(form.task === "exec" ? { ...form, fields: {}, map_arg: "" } : form, view);

function formAt(view, search) {
  const given = new URLSearchParams(search);
  const isField = (name) => (view === "sql" ? SQL_FIELDS.includes(name) : name.startsWith(FIELD));
  const fields = [...given].filter(([name]) => isField(name)).map(([name, text]) => [name.replace(FIELD, ""), text]);
  return {
    task: view === "sql" ? view : given.get("task") ?? "",
    fields: Object.fromEntries(fields),
    ...Object.fromEntries(PLAIN.map((name) => [name, given.get(name) ?? ""])),
    alive: given.get("alive") === "true",
  };
}

// Keeps a view's form in the address. What has run stays in the browser's history, and edits after it share one entry.
export function addressKeeper(view, read) {
  // A reload just after a key was typed has the older text in its address.
  let typing, isBehind = kept(`typing/${view}`) && performance.getEntriesByType("navigation")[0]?.type === "reload";

  function write(isDraft, replaces = history.state?.isDraft) {
    typing = clearTimeout(typing);
    keep(`typing/${view}`, false);
    const form = read();
    if (!form || !location.hash.startsWith(`#${view}`)) return;
    const address = addressOf(form, view);
    if (address !== location.hash) history[replaces ? "replaceState" : "pushState"]({ isDraft }, "", address);
    else if (!isDraft) history.replaceState(null, "");
  }

  addEventListener("focusout", () => typing && write(true));

  return {
    ran: () => write(false),
    // Gives the form that the address holds, if any. Otherwise the address gets the view's.
    entered(search) {
      const linked = search && !isBehind ? formAt(view, search) : write(true, true);
      isBehind = false;
      return linked;
    },
    edited() {
      clearTimeout(typing);
      keep(`typing/${view}`, true);
      typing = setTimeout(write, TYPING_MS, true);
    },
  };
}
