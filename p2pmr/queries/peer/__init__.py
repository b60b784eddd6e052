"""A real peer: gives the node a network, a clock and processes, and serves callers.

Part of the protocol is here and not in the node, so the simulator never runs it: who may run a query
(`admission`), forwarding and batching at the entry peer, spreading install records (`installer`), announcing
jobs (`job_supervisor`), and finding out whether the peer can be dialled (`bootstrap`).
"""

from p2pmr.queries.peer.peer import Peer

__all__ = ["Peer"]
