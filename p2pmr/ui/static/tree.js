// A query's tree, drawn round its entry peer and listed with times.

import { canvas, dot, labels, point } from "./circle.js";
import { badge, duration, fill, h, percent, svg } from "./dom.js";

const RADIUS = 170;
const MOST_UNFOLDED = 72;
const MOST_INDENTS = 10;

const isTrouble = ({ state }) => state === "failed" || state === "missing";
const time = ({ seconds, called }) => (seconds !== null ? duration(seconds) : called ? "no reply" : "not reached");

export function tree(peers) {
  const order = arrange(structuredClone(peers)); // it links them, and the result must stay fit for JSON
  const rows = h("ol.calls", { tabindex: 0, "aria-label": "Calls, with the time from request to reply" });
  const longest = Math.max(...order.map(({ seconds }) => seconds ?? 0)) || 1;

  // In a large tree, only the ways to trouble and to the slowest peer start unfolded.
  const reveal = (peer) => {
    for (let above = peer.above; above; above = above.above) above.open = true;
  };
  let slowest = order[0];
  while (slowest.below.length) slowest = slowest.below.reduce((a, b) => (b.seconds > a.seconds ? b : a));
  (order.length > MOST_UNFOLDED ? [slowest, ...order.filter(isTrouble)] : order).forEach(reveal);

  function row(peer) {
    const toggle = () => {
      peer.open = !peer.open;
      list();
      peer.row.querySelector("button").focus();
    };
    const name = peer.below.length
      ? h("button.fold", { type: "button", "aria-expanded": String(Boolean(peer.open)), onclick: toggle }, peer.name)
      : h("span.leaf", peer.name);
    const detail =
      peer.state === "answered" || (peer.state === "relay" && peer.seconds)
        ? h("span.lane", h("i", { "data-state": peer.state, style: { width: percent(peer.seconds / longest) } }))
        : h("span.clipped", { title: peer.why }, badge(peer.state), " ", peer.why);
    const style = { paddingLeft: `${Math.min(peer.depth, MOST_INDENTS) * 0.9}rem` };
    const title = peer.state === "relay" ? `${peer.name}: ${peer.why}` : peer.name;
    return h("li", { "data-fate": peer.state, tabindex: -1 }, h("span.clipped", { style, title }, name), detail, h("span.numeric", time(peer)));
  }

  function list() {
    for (const peer of order) {
      peer.shown = !peer.above || (peer.above.shown && peer.above.open);
      if (peer.shown) peer.row = row(peer);
    }
    fill(rows, order.filter(({ shown }) => shown).map((peer) => peer.row));
  }

  list();
  const find = (peer) => {
    reveal(peer);
    list();
    peer.row.focus();
  };
  return h("div.tree", draw(order, find), rows);
}

// Parents before children, each with its depth and its turn. No recursion: a task's own tree may be a chain.
function arrange(peers) {
  const byName = new Map(peers.map((peer) => [peer.name, Object.assign(peer, { below: [], depth: 0 })]));
  for (const peer of peers.slice(1)) (peer.above = byName.get(peer.parent) ?? peers[0]).below.push(peer);
  const order = [];
  for (const waiting = [peers[0]]; waiting.length; ) {
    const peer = waiting.pop();
    if (peer.above) peer.depth = peer.above.depth + 1;
    order.push(peer);
    waiting.push(...peer.below.toReversed());
  }
  const leaves = order.filter(({ below }) => !below.length);
  const height = Math.max(1, ...leaves.map(({ depth }) => depth));
  leaves.forEach((leaf, place) => (leaf.turn = (place + 0.5) / leaves.length));
  for (const peer of order.toReversed()) {
    peer.turn ??= (peer.below[0].turn + peer.below.at(-1).turn) / 2;
    peer.radius = peer.above && !peer.below.length ? RADIUS : (RADIUS * peer.depth) / height;
  }
  return order;
}

function draw(order, find) {
  const size = Math.max(1.6, Math.min(8, 40 / Math.sqrt(order.length)));
  const edge = ({ above, turn, radius, seconds, state }) => {
    const d = `M${point(above.turn, above.radius)}Q${point(turn, (above.radius + radius) / 2)} ${point(turn, radius)}`;
    return svg(seconds === null ? "path.edge.silent" : "path.edge", { d, "data-state": state });
  };
  const drawn = (peer) => {
    const large = isTrouble(peer) || !peer.above;
    const circle = dot(peer, large ? size + 2.5 : size, `${peer.name}: ${peer.state}, ${time(peer)}`, () => find(peer));
    circle.classList.toggle("packed", size < 4 && !large);
    circle.classList.toggle("chosen", !peer.above);
    return circle;
  };
  const troubleFirst = order.toSorted((a, b) => isTrouble(b) - isTrouble(a));
  const named = troubleFirst.filter((peer) => peer.radius === RADIUS && (order.length <= MOST_UNFOLDED || isTrouble(peer)));
  return canvas(
    `The tree, with ${order[0].name} in the middle`,
    order.slice(1).map(edge),
    troubleFirst.toReversed().map(drawn),
    labels(named, RADIUS + 13, order),
  );
}
