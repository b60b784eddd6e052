"""A real peer: the shell that gives the node a network, a clock and processes."""

from p2pmr.queries.peer.peer import Peer

__all__ = ["Peer"]
