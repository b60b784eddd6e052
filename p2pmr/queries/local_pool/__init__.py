"""Local pools: real peers on this machine that see the same files."""

from p2pmr.queries.local_pool.local import LocalPool
from p2pmr.queries.local_pool.messages import PoolPeer

__all__ = ["LocalPool", "PoolPeer"]
