"""Choosing an engine. Those for clusters are entry points, so the job half does not depend on them."""

from typing import TYPE_CHECKING, cast

from p2pmr.errors import BadInput, needing
from p2pmr.jobs.workers.engine import Engine, Placement
from p2pmr.jobs.workers.local import LocalWorkers

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "p2pmr.engines"


def choose(placement: Placement) -> Engine:
    """Return the engine for a placement, not yet connected. Raises BadInput if its options do not fit."""
    name, workers, address, on, bundle = placement
    addresses = [address] if isinstance(address, str) else list(address or ())
    cluster = None if name == "local" else _cluster_engine(name)
    if (on, bundle) != (None, None) and name != "pool":
        raise BadInput("--on and --bundle are about peers, so they need --engine pool")
    if cluster is None:
        if addresses:
            raise BadInput("--address names a cluster, so it needs --engine pool, ray or dask")
        return LocalWorkers(workers)
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise BadInput(f"with --engine {name}, --workers must be 1 or more")
    if len(addresses) > 1 and name != "pool":
        raise BadInput(f"--engine {name} takes one --address")
    with needing(name, f"--engine {name}"):
        engine = cluster.load()
    return cast(Engine, engine(workers, addresses, *([on, bundle] if name == "pool" else [])))


def _cluster_engine(name: str) -> "EntryPoint":
    from importlib.metadata import entry_points  # slow to import

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        raise BadInput(f"unknown engine {name!r}: use {', '.join(['local', *sorted(installed.names)])}")
    return installed[name]
