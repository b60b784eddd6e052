"""The `count` and `list` tasks."""

from typing import Any

import p2pmr


class Count(p2pmr.Task):
    """Count the peers. The answer also gives the height of the tree."""

    name = "count"
    inline = True

    def map(self, ctx: p2pmr.Context) -> int:
        return 1

    def reduce(self, ctx: p2pmr.Context, acc: int, value: int) -> int:
        return acc + value


class List(p2pmr.Task):
    """List each peer's name, address and tags."""

    name = "list"
    inline = True

    def map(self, ctx: p2pmr.Context) -> list[dict[str, Any]]:
        return [ctx.peer._asdict()]

    def reduce(self, ctx: p2pmr.Context, acc: list[Any], value: list[Any]) -> list[Any]:
        return acc + value

    def finish(self, ctx: p2pmr.Context, acc: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return sorted(acc, key=lambda peer: p2pmr.names.order_key(peer["name"]))

    def render(self, value: list[dict[str, Any]]) -> p2pmr.Table:
        rows = [
            [peer["name"], peer["address"], " ".join(map("=".join, peer["tags"].items()))] for peer in value
        ]
        return p2pmr.Table(["name", "address", "tags"], rows)
