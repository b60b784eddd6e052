// What the ring and the tree share. A place on a circle is a fraction of a turn, clockwise from the top.

import { svg } from "./dom.js";

const LABEL_CHARS = 10;
const LABEL_HEIGHT = 14;

export const canvas = (label, ...children) =>
  svg("svg.circle", { viewBox: "-250 -250 500 500", role: "img", "aria-label": label }, children);

export const point = (turn, radius) => [radius * Math.sin(2 * Math.PI * turn), -radius * Math.cos(2 * Math.PI * turn)];

export function dot({ turn, radius, state }, size, title, onclick) {
  const [cx, cy] = point(turn, radius);
  return svg("circle.dot", { cx, cy, r: size, "data-state": state, onclick }, svg("title", title));
}

// Names that point outwards. Of two that would overlap, the earlier stays.
export function labels(peers, radius) {
  const gap = LABEL_HEIGHT / (2 * Math.PI * radius);
  const apart = (a, b) => Math.min(Math.abs(a - b), 1 - Math.abs(a - b)) >= gap;
  const kept = [];
  for (const peer of peers) if (kept.every((other) => apart(peer.turn, other.turn))) kept.push(peer);
  return kept.map(({ name, turn, state }) => {
    const left = turn > 0.5;
    const attributes = {
      transform: `rotate(${360 * turn + (left ? 90 : -90)})`,
      x: left ? -radius : radius,
      "text-anchor": left ? "end" : "start",
      "data-state": state,
    };
    const half = LABEL_CHARS / 2;
    return svg("text.name", attributes, name.length > LABEL_CHARS ? `${name.slice(0, half)}…${name.slice(1 - half)}` : name);
  });
}
