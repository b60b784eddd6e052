"""The `trace` task."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

import p2pmr

if TYPE_CHECKING:
    import networkx as nx


class Trace(p2pmr.Task):
    """Show the tree that a query takes, with the time from request to reply on each edge.

    With an ADDRESS, show the greedy route to the peer nearest it. As JSON the value is node-link data:
    networkx.node_link_graph(value) is the graph.
    """

    name = "trace"
    record_tree = True
    inline = frozenset({"map", "reduce", "generate_tree"})  # networkx stays out of the peer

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
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph(root=ctx.peer.name)
        graph.add_node(ctx.peer.name)
        graph.add_nodes_from((name, {"address": address}) for name, address in sorted(acc.items()))
        graph.add_edges_from(
            (edge.parent, edge.child, {"seconds": edge.seconds}) for edge in sorted(ctx.tree)
        )
        if ctx.map_arg.format == "dot":
            return _dot(graph)
        if ctx.map_arg.format == "graphml":
            return "\n".join(nx.generate_graphml(graph))
        data = nx.node_link_data(graph, edges="edges")
        return (
            msgspec.json.format(msgspec.json.encode(data)).decode() if ctx.map_arg.format == "json" else data
        )

    def render(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        import networkx as nx

        graph = nx.node_link_graph(value, edges="edges")
        for _, child, edge in graph.edges(data=True):
            graph.nodes[child]["label"] = f"{child}  {edge['seconds'] * 1000:.1f} ms"
        return "\n".join(nx.generate_network_text(graph, sources=[graph.graph["root"]]))


def _dot(graph: "nx.DiGraph[str]") -> str:
    """Return the graph in Graphviz's format. Names need no escaping: a peer's has no quote or backslash."""
    nodes = [f'  "{name}";' for name in graph]
    edges = [
        f'  "{a}" -> "{b}" [label="{data["seconds"] * 1000:.1f} ms"];'
        for a, b, data in graph.edges(data=True)
    ]
    return "\n".join(["digraph p2pmr {", *nodes, *edges, "}"])
