// Building the page. A string becomes a text node, and there is no other way in.

function build(element, classes, parts) {
  element.classList.add(...classes);
  const isAttributes = parts[0]?.constructor === Object;
  for (const [name, value] of Object.entries(isAttributes ? parts[0] : {})) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, isAttributes ? parts.slice(1) : parts);
}

// h("p.note", { title: "…" }, children…). The attributes may be left out.
export function h(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag), classes, parts);
}

export function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

// As `fill`, but a child that is as it was stays, and with it what the user has selected. For parts with no listeners.
export function refill(element, ...children) {
  const [old, fresh] = [[...element.childNodes], [...fill(h("div"), children).childNodes]];
  fresh.forEach((child, place) => (old[place] ? old[place].isEqualNode(child) || old[place].replaceWith(child) : element.append(child)));
  for (const child of old.slice(fresh.length)) child.remove();
}

export const card = (title, ...children) => h("section.card", h("h2", title), children);
export const badge = (state) => h("span.badge", { "data-state": state }, state);
export const empty = (text) => h("p.empty", text);
export const preformatted = (text, label) => h("pre", { tabindex: 0, "aria-label": label }, text);
export const figure = (label, value, state) =>
  h("div.figure", { "data-state": state }, h("strong", value), h("span", label));
export const meter = (done, total, label) => h("progress", { value: done, max: total || 1, "aria-label": label });

// A place for one error. `show(null)` clears it. While it shows, `content` is marked as old.
export function complaint(content) {
  const element = h("p.complaint", { role: "alert" });
  const show = (error) => {
    content?.classList.toggle("stale", Boolean(error));
    const text = error?.message ?? "";
    if (element.textContent !== text) element.textContent = text;
  };
  return { element, show };
}

// Buttons of which one is pressed. Choosing gives its name to `choose`.
export function switcher(label, names, chosen, choose) {
  const press = (name) => {
    for (const button of buttons) button.ariaPressed = button.textContent === name;
    choose(name);
  };
  const buttons = names.map((name) => h("button", { type: "button", onclick: () => press(name) }, name));
  press(chosen);
  return h("div.switcher", { role: "group", "aria-label": label }, buttons);
}

export const number = (value) => value.toLocaleString("en-US", { maximumFractionDigits: 2 });
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${100 * share}%`;

export function duration(seconds) {
  if (seconds < 1) return `${(seconds * 1000).toFixed(seconds < 0.1 ? 1 : 0)} ms`;
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 120 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
