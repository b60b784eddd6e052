"""`p2pmr.map` and the check of its arguments."""

from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, Literal

from p2pmr.common.python_options import public
from p2pmr.errors import BadInput
from p2pmr.jobs.items import listed
from p2pmr.jobs.mapping import failures
from p2pmr.jobs.mapping.kept import UNFINISHED
from p2pmr.jobs.mapping.sweep import Sweep
from p2pmr.jobs.signals import exiting_on_signals
from p2pmr.jobs.stores import Location
from p2pmr.jobs.workers.engine import Bundle, OneOrMore, Placement


@public()
def map(
    f: Callable[..., Any],
    items: Iterable[Any],
    *,
    retries: int = 2,
    timeout: float | None = None,
    on_error: Literal["raise", "record"] = "raise",
    name: str | None = None,
    progress: bool | None = None,
    workers: int | None = None,
    engine: str = "local",
    address: OneOrMore = None,
    on: OneOrMore = None,
    bundle: Bundle = None,
    store: Location | None = None,
    files: Location | None = None,
) -> list[Any]:
    """Return `[f(item) for item in items]`, computed by workers. An interrupted call resumes.

    Args:
        f: any callable. A class with `__call__`, or a partial of one, is made once by each worker.
        retries: how often an item is tried again after it raises, crashes or times out.
        timeout: the seconds that one try of one item may take.
        on_error: once all items have run, "raise" raises the `ItemError` of the first that failed, and
            "record" returns an `ItemError` in the place of each.
        name: keeps the results by item, so that a later call runs only the new and the failed.
        progress: whether to show a bar. By default it shows in a terminal and in a notebook.
        engine: "local", "inline" (in this thread, for a debugger), "pool", "ray" or "dask".
        workers, address, on, bundle, store, files: as for `run_job`.
    """
    placement = Placement(engine, workers, address, on, bundle)
    _check(f, items, retries, timeout, on_error, name, placement)
    if not (given := listed(items) if hasattr(items, "columns") else list(items)):
        return []
    sweep = Sweep(f, given, name, store, files)
    with exiting_on_signals(), closing(sweep):
        sweep.take_earlier_results()
        if sweep.missing:
            sweep.run(placement, retries, timeout, progress)
    if sweep.failed and on_error == "raise":
        raise failures.to_raise(sorted(sweep.failed, key=lambda error: error.index), sweep.values)
    return sweep.values


def _check(
    f: Any, items: Any, retries: Any, timeout: Any, on_error: Any, name: Any, placement: Placement
) -> None:
    workers = placement.workers
    rules = {
        f"the first argument must be a function, not a {type(f).__name__}": callable(f),
        f"the second argument must be a list or another iterable, not a {type(items).__name__}": (
            hasattr(items, "__iter__") or hasattr(items, "__getitem__")
        ),
        "retries must be a whole number, 0 or more": isinstance(retries, int) and 0 <= retries < 1 << 63,
        "timeout must be a number of seconds above 0, or None": timeout is None
        or (isinstance(timeout, int | float) and timeout > 0),
        'on_error must be "raise" or "record"': on_error in ("raise", "record"),
        f"name must be a text that is not empty and does not start with {UNFINISHED!r}": name is None
        or (isinstance(name, str) and name and not name.startswith(UNFINISHED)),
        "workers must be a whole number, or None for one on each core": workers is None
        or (isinstance(workers, int) and workers >= 0),
        'engine="inline" runs in this thread, so it takes no timeout, address, on or bundle': (
            placement.engine != "inline" or (timeout, *placement[2:]) == (None,) * 4
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise BadInput(rule)
