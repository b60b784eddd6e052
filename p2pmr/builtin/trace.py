"""The `trace` task."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec

import p2pmr
from p2pmr.common import trees

NodeLink = dict[str, Any]


class Trace(p2pmr.Task):
    """Show the tree that a query takes, with the time from request to reply on each edge.

    With an ADDRESS, show the greedy route to the peer nearest it. As JSON the value is node-link data:
    networkx.node_link_graph(value) is the graph.
    """

    name = "trace"
    record_tree = True
    inline = frozenset({"map", "reduce", "generate_tree"})

    class Args(msgspec.Struct):
        address: Annotated[str | None, msgspec.Meta(description="A ring address in hex, or any name.")] = None
        format: Annotated[
            Literal["tree", "dot", "graphml", "json"], msgspec.Meta(description="Draw it, or export it.")
        ] = "tree"

    def generate_tree(self, ctx: p2pmr.Context) -> Iterable[p2pmr.Route]:
        return ctx.broadcast() if ctx.map_arg.address is None else ctx.greedy(ctx.map_arg.address)

    def map(self, ctx: p2pmr.Context) -> dict[str, str]:
        return {ctx.peer.name: ctx.peer.address}

    def reduce(self, ctx: p2pmr.Context, acc: dict[str, str], value: dict[str, str]) -> dict[str, str]:
        acc.update(value)
        return acc

    def finish(self, ctx: p2pmr.Context, acc: dict[str, str]) -> Any:
        names = dict.fromkeys([ctx.peer.name, *sorted(acc)])
        names |= dict.fromkeys(name for edge in sorted(ctx.tree) for name in (edge.parent, edge.child))
        edges = {(edge.parent, edge.child): edge.seconds for edge in sorted(ctx.tree)}
        graph = {
            "directed": True,
            "multigraph": False,
            "graph": {"root": ctx.peer.name},
            "nodes": [{"address": acc[name], "id": name} if name in acc else {"id": name} for name in names],
            "edges": [{"seconds": seconds, "source": a, "target": b} for (a, b), seconds in edges.items()],
        }
        export = {"dot": _dot, "graphml": _graphml, "json": _json}.get(ctx.map_arg.format)
        return export(graph) if export else graph

    def render(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        edges = ((edge["source"], edge["target"], edge["seconds"]) for edge in value["edges"])
        return "\n".join(line for _, line in trees.drawn(value["graph"]["root"], None, edges))


def _json(graph: NodeLink) -> str:
    return msgspec.json.format(msgspec.json.encode(graph)).decode()


def _dot(graph: NodeLink) -> str:
    """Return the graph in Graphviz's format. Names need no escaping: a peer's has no quote or backslash."""
    nodes = [f'  "{node["id"]}";' for node in graph["nodes"]]
    edges = [
        f'  "{edge["source"]}" -> "{edge["target"]}" [label="{edge["seconds"] * 1000:.1f} ms"];'
        for edge in graph["edges"]
    ]
    return "\n".join(["digraph p2pmr {", *nodes, *edges, "}"])


def _graphml(graph: NodeLink) -> str:
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    top = Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
    for name, owner, kind in (
        ("root", "graph", "string"),
        ("address", "node", "string"),
        ("seconds", "edge", "double"),
    ):
        SubElement(top, "key", {"id": name, "for": owner, "attr.name": name, "attr.type": kind})
    inside = SubElement(top, "graph", edgedefault="directed")
    SubElement(inside, "data", key="root").text = graph["graph"]["root"]
    for node in graph["nodes"]:
        element = SubElement(inside, "node", id=node["id"])
        if "address" in node:
            SubElement(element, "data", key="address").text = node["address"]
    for edge in graph["edges"]:
        element = SubElement(inside, "edge", source=edge["source"], target=edge["target"])
        SubElement(element, "data", key="seconds").text = str(edge["seconds"])
    indent(top)
    return tostring(top, "unicode")
