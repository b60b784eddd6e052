"""The caller's side of a query."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from p2pmr.queries.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]


def __getattr__(name: str) -> Any:
    """Import the clients on first use, so that `discovery` can be used without loading gRPC."""
    if name not in __all__:
        raise AttributeError(name)
    from p2pmr.queries.client import clients

    return getattr(clients, name)
