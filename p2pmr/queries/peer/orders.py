"""Which orders to install and remove tasks a peer keeps, for itself and for peers that missed them."""

from collections import defaultdict
from collections.abc import Iterable

from p2pmr.queries.execution.shipping import Order

MAX_TARGETS = 8
MAX_REMOVALS = 1000


def worth_keeping(orders: Iterable[Order]) -> list[Order]:
    """Newest first. An older order still counts for the peers that a newer one leaves out."""
    kept, removals = [], 0
    targets = defaultdict[str, set[str | None]](set)
    for order in sorted(orders, key=lambda order: (order.given, order.code, order.on or ""), reverse=True):
        newer = targets[order.name]
        if None in newer or order.on in newer or (order.on is not None and len(newer) >= MAX_TARGETS):
            continue
        removals += not order.code
        if order.code or removals <= MAX_REMOVALS:
            kept.append(order)
            newer.add(order.on)
        else:  # what it removed goes with it
            newer.add(None)
    return kept


def in_force(kept: list[Order]) -> dict[str, bytes]:
    """The code of each task that is installed."""
    latest = {order.name: order.code for order in reversed(kept)}
    return {name: code for name, code in latest.items() if code}
