"""Calls a step's methods, and turns each way to reduce into one `Reduction`."""

import decimal
import functools
import inspect
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from p2pmr.errors import BadInput
from p2pmr.jobs.job import Aggregate, Method, Step, returned
from p2pmr.values import times

Pair = tuple[Any, Any]
Pairs = Iterable[Pair]

NOT_PAIRS = (str, bytes, bytearray, Mapping, Set)
ROWS_HINT = "; rows come only from the end of the last step, after any shuffle, and never beside pairs"
_EXACT_SUMS = decimal.Context(prec=10_000, traps=[decimal.Inexact, decimal.InvalidOperation])
_is_known = functools.partial(operator.is_not, None)


class Sink(Protocol):
    """A destination for a task's results."""

    def add(self, pairs: Pairs) -> None: ...

    def add_columns(self, key: Any, value: Any) -> None:
        """Take the keys and the values as two Arrow arrays of one length."""

    def finish(self) -> None: ...


class Reduction(NamedTuple):
    """The functions that reduce, and perhaps combine, the values of one key."""

    reduce: Callable[[Any, Iterator[Any]], Pairs]
    combine: Callable[[Any, Iterator[Any]], Pairs] | None = None
    makes_states: bool = False
    """Whether `combine` must see every value, because `reduce` takes only what it makes."""


def generating(method: Method, *, lenient: bool = False) -> Method:
    """Return `method` as a generator function, in which a stray StopIteration is an error and no silent end.

    What it returns is taken as its pairs. Unless `lenient`, a tuple of two is refused, since it could as
    well be one pair.
    """
    name = getattr(method, "__name__", "a method")

    def checked(*arguments: Any) -> Iterator[Any]:
        result = yield from method(*arguments)
        if isinstance(result, Iterable) and not isinstance(result, NOT_PAIRS) and list(islice(result, 1)):
            raise BadInput(f"{name} both yields and returned {result!r:.80}, which would be lost; yield it")

    if inspect.isgeneratorfunction(method):
        return method if lenient or returned(method) <= {"None"} else checked

    def generate(*arguments: Any) -> Iterator[Any]:
        result = method(*arguments)
        if result is None:
            return
        if type(result) is not list and not lenient:
            is_one_pair = isinstance(result, tuple) and len(result) == 2
            if is_one_pair or isinstance(result, (str, bytes, Mapping)) or not isinstance(result, Iterable):
                raise BadInput(
                    f"{name} returned {result!r:.80}; it must yield pairs, as in `yield key, value`, or rows"
                )
        yield from result

    return generate


def optional(method: Method | None, *, lenient: bool = False) -> Iterator[Any]:
    """Yield what a method such as `mapper_init` yields, if the step has it."""
    if method:
        yield from generating(method, lenient=lenient)()


def as_pair(item: Any) -> Pair:
    """Return the key and the value. Plain unpacking would take them from the text "US" too."""
    is_sequence = type(item) in (tuple, list) or (
        isinstance(item, Iterable) and not (isinstance(item, NOT_PAIRS) or is_rows(item))
    )
    if is_sequence and len(pair := tuple(item)) == 2:
        return pair[0], pair[1]
    raise not_a_pair(item)


def is_rows(item: Any) -> bool:
    """Say whether a yielded item is a row, an Arrow table or batch, or a DataFrame."""
    return type(item) is not tuple and (
        isinstance(item, Mapping | pa.Table | pa.RecordBatch) or hasattr(item, "itertuples")
    )


def as_pairs(items: Iterator[Any]) -> Pairs:
    """Return `items` with the first one checked, for a better message than unpacking gives."""
    for first in items:
        return chain([as_pair(first)], items)
    return ()


def not_a_pair(item: Any) -> BadInput:
    if isinstance(item, tuple):
        hint = "; put several fields in a tuple, as in `yield key, (a, b)`" * (len(item) > 2)
    elif is_rows(item):
        hint = ROWS_HINT
    else:
        hint = "; for the item alone, write `yield item, None`"
    return BadInput(f"a job must yield pairs, as in `yield key, value`, not {item!r:.80}{hint}")


def exact_sums(step: Step) -> AbstractContextManager[Any]:
    """Return the context for a step's aggregates, since Python's own rounds decimals to 28 digits."""
    return decimal.localcontext(_EXACT_SUMS) if step.aggregate else nullcontext()


def reduction(step: Step) -> Reduction:
    if step.aggregate == "sum":  # the commonest, and many times quicker than a fold
        return Reduction(_summed, _summed)
    if step.aggregate:
        step = _aggregate_as_fold(step.aggregates)
    ordered = bool(step.order_by or step.sort_values)  # a combiner would see the values out of order
    if step.fold:
        return _folding(step, step.fold, ordered)
    combine = generating(step.combiner) if step.combiner and not ordered else None
    return Reduction(step.reducer or step.combiner or unchanged, combine)


def unchanged(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
    for value in values:
        yield key, value


def _summed(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
    known = filter(_is_known, values)
    first = next(known, None)
    if first is None:
        yield key, None
    elif type(first) in (np.ndarray, Counter):
        yield key, functools.reduce(_add, known, _first_term(first))
    else:
        yield key, sum(known, _first_term(first))


def _first_term(item: Any) -> Any:
    """Return what a sum that starts with `item` starts from."""
    try:
        return 0 + item
    except TypeError:
        if isinstance(item, Counter):
            return item.copy()
        if isinstance(item, timedelta):
            return item
        raise BadInput(f"a sum takes numbers, durations, arrays or Counters, not {item!r:.80}") from None


def _add(left: Any, right: Any) -> Any:
    """Return the sum. Arrays of integers wrap around in silence, which puts them far from that of floats."""
    if type(left) is Counter and isinstance(right, Counter):  # whose `+` drops counts below 1
        left.update(right)
        return left
    total = left + right
    if type(total) is np.ndarray and total.dtype.kind in "iu":
        error = np.abs(np.add(left, right, dtype=np.float64) - total)
        if (error >= 2.0 ** (8 * total.itemsize - 1)).any():
            raise BadInput(f"a sum of arrays overflows {total.dtype}; yield arrays of a wider type")
    return total


def _folding(step: Step, fold: Method, ordered: bool) -> Reduction:
    start, merge = step.fold_start, step.fold_merge
    finish = generating(step.fold_finish or (lambda key, state: [(key, state)]))

    def folded(key: Any, values: Iterator[Any]) -> Any:
        return functools.reduce(functools.partial(fold, key), values, start(key) if start else next(values))

    def combine(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
        yield key, folded(key, values)

    def reduce(key: Any, values: Iterator[Any]) -> Iterator[Pair]:
        yield from finish(key, folded(key, values))

    def reduce_states(key: Any, states: Iterator[Any]) -> Iterator[Pair]:
        assert merge is not None
        yield from finish(key, functools.reduce(functools.partial(merge, key), states))

    if ordered or (start and not merge):
        return Reduction(reduce)
    return Reduction(reduce_states, combine, makes_states=True) if start else Reduction(reduce, combine)


def _is_less(left: Any, right: Any) -> Any:
    if isinstance(left, datetime) and isinstance(right, datetime) and left.fold != right.fold:
        return times.by_instant(left) < right
    return left < right


_OPERATIONS: dict[str, Method] = {
    "sum": _add,
    "count": operator.add,
    "min": lambda a, b: b if _is_less(b, a) else a,
    "max": lambda a, b: b if _is_less(a, b) else a,
}


def _aggregate_as_fold(aggregates: Mapping[str, Aggregate]) -> Step:
    """Return a step that computes the aggregates of Python objects by a fold.

    Like Arrow's aggregates, it ignores nulls.
    """
    operations = [_OPERATIONS[name] for name in aggregates.values()]

    def single(value: Any, field: str, name: str) -> Any:
        if name == "count":
            return 1
        item = value[field] if field and isinstance(value, dict) else value
        if name == "sum":
            return item if item is None else _first_term(item)
        return item if item == item else None

    def merge(_: Any, left: list[Any], right: list[Any]) -> list[Any]:
        return [
            b if a is None else a if b is None else operation(a, b)
            for operation, a, b in zip(operations, left, right, strict=True)
        ]

    return Step(
        fold_start=lambda _: [None] * len(operations),
        fold=lambda key, state, value: merge(
            key, state, [single(value, *item) for item in aggregates.items()]
        ),
        fold_merge=merge,
        fold_finish=lambda key, state: [
            (key, state[0] if "" in aggregates else dict(zip(aggregates, state, strict=True)))
        ],
    )
