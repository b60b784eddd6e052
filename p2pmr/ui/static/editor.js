// The SQL editor: a text area with no colour of its own, over a coloured copy of its text.

import { fill, h } from "./dom.js";
import { tokensOf } from "./sqltext.js";

export function editor(completer) {
  let faults = [], offered = null, chosen = 0, wanted = null;
  const copy = h("pre", { "aria-hidden": "true" });
  const menu = h("ul.offers", { id: "offers", role: "listbox", "aria-label": "Completions", hidden: true, onmousedown: (event) => event.preventDefault() });
  const input = h("textarea", {
    "aria-label": "SQL",
    "aria-autocomplete": "list",
    "aria-controls": "offers",
    placeholder: "SELECT … FROM …",
    spellcheck: "false",
    autocapitalize: "off",
    required: true,
    oninput,
    onkeydown,
    onblur: () => offer(null),
    onclick: () => offer(null),
  });
  const element = h("div.editor", h("div.sheet", h("div", copy, input)), menu);

  function colour() {
    const sql = input.value;
    let reached = 0;
    const parts = tokensOf(sql).map(({ kind, word, text, start, end }) => {
      const role = kind !== "word" ? kind : completer.isKeyword(word) ? "keyword" : completer.isTable(word) ? "source" : kind;
      const isFault = faults.some(([first, last]) => first < end && start < last);
      const gap = sql.slice(reached, start);
      reached = end;
      return [gap, h(isFault ? "mark" : "span", { class: role, "data-start": start }, text)];
    });
    fill(copy, parts, sql.slice(reached), "\n");
    input.ariaInvalid = faults.length > 0;
  }

  function oninput({ inputType, data }) {
    faults = [];
    colour();
    const isTyping = inputType === "insertText" ? data?.length === 1 && /[\p{L}\d_."]/u.test(data) : inputType === "deleteContentBackward" && offered;
    offer(isTyping ? "typed" : null);
  }

  // `why` is "typed", "asked", or null to close the menu.
  function offer(why) {
    wanted = why;
    if (why) completer.describe(input.value, input.selectionStart);
    const found = why && completer.offersAt(input.value, input.selectionStart);
    // After a whole word, Enter is to begin a new line.
    offered = found?.offers.length && (why === "asked" || !found.isWhole) ? found : null;
    menu.hidden = !offered;
    const item = ({ text, label, detail }, at) =>
      h("li", { id: `offer-${at}`, role: "option", onclick: () => accept(at) }, h("span", label ?? text), h("small", detail));
    fill(menu, offered?.offers.map(item));
    choose(0);
    if (offered) placeMenu();
  }

  function placeMenu() {
    const token = [...copy.children].findLast((each) => each.dataset.start <= offered.start) ?? copy;
    const [box, frame] = [[...token.getClientRects()].at(-1), element.getBoundingClientRect()];
    const isAfter = Number(token.dataset.start) < offered.start;
    const left = Math.min((isAfter ? box.right : box.left) - frame.left, frame.width - menu.offsetWidth);
    const breaks = input.value.slice(token.dataset.start ?? 0, offered.start).split("\n").length - 1;
    const top = box.bottom - frame.top + breaks * parseFloat(getComputedStyle(copy).lineHeight);
    Object.assign(menu.style, { left: `${breaks ? 0 : Math.max(0, left)}px`, top: `${top + 4}px` });
  }

  function choose(at) {
    chosen = at;
    [...menu.children].forEach((item, place) => (item.ariaSelected = place === at));
    menu.children[at]?.scrollIntoView({ block: "nearest" });
    input.setAttribute("aria-activedescendant", offered ? `offer-${at}` : "");
  }

  function accept(at) {
    const { text, back = 0 } = offered.offers[at];
    const hasBracket = back && input.value[offered.end] === "(";
    insert(hasBracket ? text.split("(")[0] : text, hasBracket ? 0 : back, offered.start, offered.end);
  }

  function onkeydown(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.isComposing);
    if (event.key === " " && event.ctrlKey) offer("asked");
    else if (offered && isPlain && step) choose((chosen + step + offered.offers.length) % offered.offers.length);
    else if (offered && isPlain && ["Enter", "Tab"].includes(event.key)) accept(chosen);
    else return /^(Escape|Enter|Arrow|Home|End|Page)/.test(event.key) && offer(null);
    event.preventDefault();
  }

  // Only by this command does a change join what Ctrl+Z undoes.
  function insert(text, back = 0, start = input.selectionStart, end = input.selectionEnd) {
    input.focus({ preventScroll: true });
    input.setSelectionRange(start, end);
    document.execCommand("insertText", false, text);
    input.setSelectionRange(input.selectionEnd - back, input.selectionEnd - back);
    offer(null);
  }

  return {
    element,
    input,
    insert,
    replace: (text) => insert(text, 0, 0, input.value.length),
    write(text) {
      [input.value, faults] = [text, []];
      colour();
    },
    // After the completer has learned more.
    update() {
      colour();
      if (wanted && !chosen) offer(wanted);
    },
    // Mark spans, which are in code points, and give the line and the column of the first.
    point(spans) {
      const points = [...input.value];
      faults = spans.map((span) => span.map((offset) => points.slice(0, offset).join("").length));
      colour();
      if (!faults.length) return "";
      input.setSelectionRange(faults[0][0], faults[0][0]);
      copy.querySelector("mark")?.scrollIntoView({ block: "nearest" });
      const lines = input.value.slice(0, faults[0][0]).split("\n");
      return `Line ${lines.length}, column ${[...lines.at(-1)].length + 1}: `;
    },
  };
}
