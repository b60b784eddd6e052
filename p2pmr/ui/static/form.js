// A task's declared Args as inputs. They give text, which the server reads as the command line would.

import { h } from "./dom.js";

const MOST_IN_VIEW = 4;
const KINDS = { int: "A whole number.", float: "A number.", json: "JSON, or plain text." };
const COMMAND_HELP = {
  command: "One word on each line; or, with shell, one command on each.",
  shell: "Give the lines to /bin/sh.",
};
let made = 0;

export function labelled(name, input, help = "") {
  const id = (input.id = `input-${++made}`);
  Object.assign(input, { spellcheck: false, autocomplete: "off", autocapitalize: "off" });
  if (help) input.setAttribute("aria-describedby", `${id}-help`);
  const label = h("label", { for: id, class: input.required && "required" }, name);
  const parts = input.type === "checkbox" ? [h("div.check", input, label)] : [label, input];
  return h("div.field", parts, help && h("small", { id: `${id}-help` }, help));
}

// While folded, it says what is set inside.
export function folded(title, ...children) {
  const set = h("small");
  const ontoggle = () => {
    const inputs = details.open ? [] : [...details.querySelectorAll("input, select, textarea")].filter(typed);
    set.textContent = inputs.map((input) => `${input.labels[0]?.textContent}=${typed(input).slice(0, 30)}`).join(", ");
  };
  const details = h("details", { ontoggle }, h("summary", title, " ", set), h("div.fields", children));
  return details;
}

export function argumentInputs(fields, texts = {}) {
  const inputs = fields.map((field) => ({ field, input: inputFor(field) }));
  for (const { field, input } of inputs.filter(({ field }) => Object.hasOwn(texts, field.name))) {
    if (input.type === "checkbox") input.checked = texts[field.name] === "true";
    else input.value = texts[field.name];
  }
  const draw = (some) => some.map(({ field, input }) => labelled(field.name, input, helpFor(field, fields)));
  const isMain = ({ field }) => field.required || field.name === "follow";
  const [needed, optional] = [true, false].map((wanted) => inputs.filter((each) => isMain(each) === wanted));
  const folds = needed.length > 0 && optional.length > MOST_IN_VIEW; // or the form would look empty
  return {
    elements: [draw(needed), folds ? folded("Options", draw(optional)) : draw(optional)],
    // What is left as it was is left out, so that the task's own default holds.
    read: () => Object.fromEntries(inputs.map(({ field, input }) => [field.name, typed(input)]).filter(([, text]) => text)),
  };
}

function typed(input) {
  if (input.type !== "checkbox") return input.value;
  return input.checked === input.defaultChecked ? "" : String(input.checked);
}

function inputFor({ name, kind, many, required, choices, default: fallback }) {
  const placeholder = ["()", "[]", "b''"].includes(fallback) ? null : fallback;
  if (many) return h("textarea", { rows: 2, required, placeholder });
  // An input of one line would join the lines that are pasted into it.
  if (kind === "json" || name === "query") return h("textarea", { rows: 1, required, placeholder });
  if (kind === "bool" && fallback) return h("input", { type: "checkbox", checked: fallback === "True" });
  if (kind !== "bool" && !choices.length) return h("input", { type: "text", required, placeholder });
  const options = (kind === "bool" ? ["true", "false"] : choices).map((value) => h("option", { value }, value));
  return h("select", { required }, h("option", { value: "" }, fallback && `${fallback} (default)`), options);
}

function helpFor({ name, help, kind, many, choices }, fields) {
  if (Object.hasOwn(COMMAND_HELP, name) && fields.some((each) => each.name === "shell")) return COMMAND_HELP[name];
  const listed = many && `One on each line${choices.length ? `, of: ${choices.join(", ")}` : ""}.`;
  return [help || KINDS[kind], listed].filter(Boolean).join(" ");
}
