// The ring and its members, live.

import { watch } from "./api.js";
import { canvas, dot, labels } from "./circle.js";
import { badge, card, complaint, counted, empty, figure, fill, h, number, svg } from "./dom.js";
import { table } from "./table.js";

const RADIUS = 165;
const MOST_NAMED = 48;
const LEAST_GAP = 1 / 60;
const MOST_CHANGES = 50;
const TARGET_SYNTAX = /[=*?[,("]|\b(and|or|not)\s/;

// `showScope` gets the target to which the caller is limited, or "".
export function poolView(showScope) {
  let members = null, chosen = null, targeted = null, filtering = new AbortController();
  const [figures, ring, about] = [h("div.figures"), h("div"), h("div.about", { "aria-live": "polite" })];
  const changes = h("ol.changes", { role: "log", tabindex: 0, "aria-label": "Changes" });
  const filter = h("input", { type: "search", placeholder: "Words, or a target", "aria-label": "Filter members", oninput: refilter });
  const none = empty("No member matches.");
  const list = table("Members", [
    { title: "name", draw: (name) => h("button.link", { type: "button", onclick: () => choose(name) }, name) },
    { title: "status", draw: badge },
    { title: "version" },
    { title: "address" },
    { title: "tags", draw: (_, row) => tags(row.member) },
  ]);
  const content = h(
    "div.stack",
    { hidden: true },
    figures,
    h(
      "div.halves",
      h("div.stack", card("Ring", ring, about), card("Changes since this page opened", changes)),
      h("section.card.tall", h("div.bar", h("h2", "Members"), filter), list.element, none),
    ),
  );
  const problem = complaint(content);

  // A target is left to the pool, so that it means what it does in a query.
  function refilter() {
    filtering.abort();
    filtering = new AbortController();
    const narrow = (names, why = "No member matches.") => {
      [targeted, none.textContent] = [names && new Set(names), why];
      draw();
    };
    if (!TARGET_SYNTAX.test(filter.value)) return narrow(null);
    const path = `target?${new URLSearchParams({ on: filter.value })}`;
    watch(path, filtering.signal, ({ names }) => narrow(names), (error) => error && narrow([], error.message));
  }

  function choose(name) {
    chosen = name === chosen ? null : name;
    draw();
  }

  function draw() {
    const words = filter.value.toLowerCase().split(/\s+/);
    const row = (member) => Object.assign([member.name, member.status, member.version, member.address, member.tags.join(" ")], { member });
    const matches = (cells) => targeted?.has(cells[0]) ?? words.every((word) => cells.join(" ").toLowerCase().includes(word));
    const rows = members.map(row).filter(matches);
    const count = (status) => members.filter((member) => member.status === status).length;
    const tally = (status) => figure(status, number(count(status)), count(status) > 0 && status);
    const member = members.find(({ name }) => name === chosen);
    list.show(rows);
    none.hidden = rows.length > 0;
    fill(figures, figure("members", number(members.length)), ["alive", "suspect", "dead", "stopped"].map(tally));
    fill(ring, drawRing(members, new Set(rows.map((each) => each.member)), member, count("alive"), choose));
    fill(about, member ? describe(member) : h("p.note", "Each peer sits at the hash of its name. Choose one for more."));
  }

  function show({ members: fresh, scope }) {
    showScope(scope);
    const time = new Date().toLocaleTimeString("en-GB");
    for (const [what, names] of members ? differences(members, fresh) : []) {
      changes.prepend(h("li", h("time", time), badge(what), names.length > 8 ? counted(names.length, "peer") : names.join(", ")));
    }
    while (changes.children.length > MOST_CHANGES) changes.lastChild.remove();
    members = fresh;
    content.hidden = false;
    draw();
  }

  // In every view, so that no change is missed.
  watch("members", new AbortController().signal, show, problem.show);
  return { element: h("div.stack", problem.element, content), enter() {} };
}

const tags = (member) => member.tags.map((tag) => h("span.tag", tag));

function describe(member) {
  return [
    h("div.bar", h("h3", member.name, " ", badge(member.status)), h("a", { href: `#query/${encodeURIComponent(member.name)}` }, "Run a task on it")),
    h("p", member.address, " ", tags(member)),
    h("p.note", "Ring address ", h("code", member.ring)),
  ];
}

function differences(before, after) {
  const was = new Map(before.map(({ name, status }) => [name, status]));
  const found = new Map();
  const note = (what, name) => (found.get(what) ?? found.set(what, []).get(what)).push(name);
  for (const { name, status } of after) {
    if (was.get(name) !== status) note(was.has(name) || status !== "alive" ? status : "joined", name);
    was.delete(name);
  }
  for (const name of was.keys()) note("left", name);
  return found;
}

// Hashes cluster. Nudge neighbours apart, in order, until each dot can be seen and named.
function spread(peers) {
  for (let round = 0; round < 200; round++) {
    peers.forEach((peer, place) => {
      const next = peers[(place + 1) % peers.length];
      const lack = LEAST_GAP - (next.turn - peer.turn + (next === peers[0]));
      if (lack > 0) [peer.turn, next.turn] = [peer.turn - lack / 2, next.turn + lack / 2];
    });
  }
  for (const peer of peers) peer.turn = (peer.turn + 1) % 1;
}

function drawRing(members, matching, chosen, alive, choose) {
  const size = Math.max(2.2, Math.min(7, 45 / Math.sqrt(members.length)));
  // What needs attention is larger, on top, and named first.
  const weight = (member) => (member === chosen ? 3 : !matching.has(member) ? 0 : member.status === "alive" ? 1 : 2);
  const peers = members
    .map((member) => ({
      name: member.name,
      state: member.status,
      weight: weight(member),
      turn: parseInt(member.ring.slice(0, 8), 16) / 2 ** 32,
      radius: RADIUS,
    }))
    .sort((a, b) => a.turn - b.turn);
  if (peers.length <= MOST_NAMED) spread(peers);
  peers.sort((a, b) => a.weight - b.weight);
  const dots = peers.map((peer) => {
    const drawn = dot(peer, peer.weight > 1 ? size + 2.5 : size, `${peer.name}: ${peer.state}`, () => choose(peer.name));
    drawn.classList.toggle("dim", peer.weight === 0);
    drawn.classList.toggle("chosen", peer.weight === 3);
    drawn.classList.toggle("packed", size < 4 && peer.weight < 2);
    return drawn;
  });
  const named = peers.filter((peer) => peer.weight > (matching.size > MOST_NAMED ? 1 : 0)).reverse();
  return canvas(
    `The ring: ${number(alive)} of ${counted(members.length, "member")} alive`,
    svg("circle.track", { r: RADIUS }),
    svg("text.total", { y: 4 }, number(alive)),
    svg("text.caption", { y: 32 }, `of ${number(members.length)} alive`),
    dots,
    labels(named, RADIUS + 14, members),
  );
}
