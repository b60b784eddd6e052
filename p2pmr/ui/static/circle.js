// What the ring and the tree share. A place on a circle is a fraction of a turn, clockwise from the top.

import { svg } from "./dom.js";

const LABEL_CHARS = 10;
const LABEL_HEIGHT = 14;
const LABEL_WIDTH = 70;

export const canvas = (label, ...children) =>
  svg("svg.circle", { viewBox: "-250 -250 500 500", role: "img", "aria-label": label }, children);

export const point = (turn, radius) => [radius * Math.sin(2 * Math.PI * turn), -radius * Math.cos(2 * Math.PI * turn)];

export function dot({ turn, radius, state }, size, title, onclick) {
  const [cx, cy] = point(turn, radius);
  return svg("circle.dot", { cx, cy, r: size, "data-state": state, onclick }, svg("title", title));
}

// Names that point outwards. Of two that would overlap, the earlier stays.
export function labels(peers, radius, everyone) {
  const gap = LABEL_HEIGHT / (2 * Math.PI * radius);
  const apart = (a, b) => Math.min(Math.abs(a - b), 1 - Math.abs(a - b)) >= gap;
  const kept = [];
  for (const peer of peers) if (kept.every((other) => apart(peer.turn, other.turn))) kept.push(peer);
  const others = everyone.map(({ name }) => partsOf(name));
  return kept.map(({ name, turn, state }) => {
    const left = turn > 0.5;
    const attributes = {
      transform: `rotate(${360 * turn + (left ? 90 : -90)})`,
      x: left ? -radius : radius,
      "text-anchor": left ? "end" : "start",
      "data-state": state,
    };
    const text = name.length > LABEL_CHARS ? shortened(partsOf(name), others) : name;
    const squeezed = text.length > LABEL_CHARS && { textLength: LABEL_WIDTH, lengthAdjust: "spacingAndGlyphs" };
    return svg("text.name", { ...attributes, ...squeezed }, text);
  });
}

const partsOf = (name) => name.match(/\p{L}+|\d+|./gsu) ?? [];

// Only the parts at which a name first differs from some other.
function shortened(parts, others) {
  const telling = new Set(others.map((other) => parts.findIndex((part, place) => part !== other[place])));
  if (!parts.some((_, place) => telling.has(place))) telling.add(0);
  return parts.map((part, place) => (telling.has(place) ? part : "…")).join("").replace(/…+/g, "…");
}
