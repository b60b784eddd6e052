"""Writes an mrjob task's pairs to the shuffle, to the next step or to the output."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple, cast

import pyarrow as pa

from p2pmr import values
from p2pmr.jobs.adapters import pairs
from p2pmr.jobs.adapters.buffer import Buffer, Contents, decode_all
from p2pmr.jobs.adapters.reductions import Pairs, Reduction, optional, unchanged
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.attempts import outputs
from p2pmr.jobs.job import Method, Step
from p2pmr.jobs.shuffle import segments, shuffle, sorting
from p2pmr.mrjob import pair_codecs
from p2pmr.mrjob import protocol as protocols

_TEXT_BYTES = 1 << 20
_AT_ONCE = 1024
"""This many keys or lines, as Python objects, stay in the processor's cache."""


class Role(NamedTuple):
    """A mapper, combiner or reducer, ready to run."""

    init: Method | None
    each: Method
    final: Method | None
    reads: Any
    """The protocol of what it is given."""
    writes: Any
    """The protocol of what it yields."""

    def first(self) -> Pairs:
        return optional(self.init, lenient=True)

    def last(self) -> Pairs:
        return optional(self.final, lenient=True)

    def around(self, results: Pairs) -> Pairs:
        return chain(self.first(), results, self.last())


class Shuffle(pairs.PairShuffle):
    """Shuffles pairs that `codec` has written. Each buffer gets a new combiner."""

    def __init__(
        self,
        context: Context,
        codec: pair_codecs.Codec,
        orders_values: bool,
        combiner: Callable[[], Role] | None,
    ) -> None:
        reduction = Reduction(unchanged, unchanged if combiner else None, makes_states=True)
        super().__init__(context, Step(sort_values=orders_values), reduction)
        self._combiner = combiner
        self._codec, self._decode_all = codec, codec.decode_all

    def _combiner_output(
        self, combine: Method, names: list[Any], lists: Iterator[Iterator[Any]], buffer: Buffer
    ) -> Pairs:
        assert self._combiner
        role, codec = self._combiner(), self._codec
        if self._step.sort_values and not buffer.has_one_value:
            lists = map(self._in_order, lists)

        def work(start: int) -> Iterator[Any]:
            own = codec.own_keys(names[start : start + _AT_ONCE])
            return self._context.track(own, lambda index: f"combining the key {own[index]!r:.200}")

        keys = chain.from_iterable(map(work, range(0, len(names), _AT_ONCE)))
        calls = map(codec.reducer(role.each), keys, lists)
        results = chain.from_iterable(chain([role.first()], calls, [role.last()]))
        return pair_codecs.codec_for(role.writes).written(results)

    def _in_order(self, unordered: Iterator[Any]) -> Iterator[Any]:
        if len(items := list(unordered)) == 1:
            return iter(items)
        ranked = zip(self._codec.sort_values(items), items, strict=True)
        return map(itemgetter(1), sorted(ranked, key=itemgetter(0)))

    def _rows(self, contents: Contents) -> tuple[pa.Table, pa.Array | None, Sequence[int]]:
        names = contents.names
        for start in range(0, len(names), _AT_ONCE):
            names[start : start + _AT_ONCE] = self._codec.sort_keys(names[start : start + _AT_ONCE])
        return super()._rows(contents)

    def _suffixes(self, ordering: Method, names: Iterator[Any], items: list[Any]) -> pa.Array:
        return sorting.binary(self._codec.sort_values(items))


class Staged(Shuffle):
    """Stores rows for a next step with no mapper, whose map task then has only to call `shuffle_staged`."""

    def _store(self, rows: pa.Table, groups: pa.Array | None, named: Sequence[int]) -> None:
        writer = segments.SegmentWriter(self._context.upload(), rows.schema)
        writer.write(rows)
        self._context.commit.segments.append(writer.finish())


def shuffle_staged(context: Context) -> None:
    """Shuffle the rows that `Staged` stored for this task."""
    for segment in context.assignment.upstream[0].segments:
        run = segments.open_run(context.files, segment)
        if run.blocks:
            rows = pa.concat_tables(segments.read_run(context.files, run, shuffle.ROUND_BYTES))
            rows = rows.combine_chunks()
            shuffle.write(
                context, rows, sorting.whole(rows[pairs.GROUP]) if pairs.GROUP in rows.column_names else None
            )


class Printer(outputs.EncodingSink):
    """Writes the lines of the output."""

    def __init__(self, context: Context, protocol: Any) -> None:
        super().__init__(context)
        self._part, self._protocol = outputs.LinesOutput(context), protocol
        self._encode = _line_encoder(protocol)

    def add(self, pairs: Pairs) -> None:
        super().add(map(tuple, pairs))  # mrjob takes anything of two parts for a pair

    def _write(self, items: list[bytes]) -> None:
        self._part.add_text(_text(items, self._protocol), lines=0)  # they are counted already

    def finish(self) -> None:
        self._part.finish()


def as_texts(role: Role, results: Pairs) -> Iterator[bytes]:
    """Yield runs of the lines that a role writes, with those of its `_init` and `_final`."""
    encode, items, size = _line_encoder(role.writes), [], 0
    for key, value in role.around(results):
        items.append(item := encode(key, value))
        if (size := size + len(item) + 16) > _TEXT_BYTES:
            yield _text(items, role.writes)
            items, size = [], 0
    if items:
        yield _text(items, role.writes)


def _line_encoder(protocol: Any) -> Callable[[Any, Any], Any]:
    """Return a function that encodes a pair for `_text`. JSON is spelled there, many lines at a time."""
    encode = values.encoder()
    if type(protocol) is protocols.JSONProtocol:
        return lambda key, value: encode([key, value])
    if type(protocol) is protocols.JSONValueProtocol:
        return lambda _, value: encode(value)
    if type(protocol) is protocols.TextProtocol:
        write = protocol.write
        return lambda key, value: (
            f"{key}\t{value}".encode() if type(key) is type(value) is str else write(key, value)
        )
    return cast(Callable[[Any, Any], bytes], protocol.write)


def _text(items: list[bytes], protocol: Any) -> bytes:
    if (kind := type(protocol)) in (protocols.JSONProtocol, protocols.JSONValueProtocol):
        items = [
            json_lines(items[start : start + _AT_ONCE], kind) for start in range(0, len(items), _AT_ONCE)
        ]
    return b"\n".join(items) + b"\n"


def json_lines(encoded: list[bytes], protocol: type) -> bytes:
    items = decode_all(len(encoded), b"".join(encoded))
    if protocol is protocols.JSONValueProtocol:
        return "\n".join(pair_codecs.json_texts(items)).encode()
    fields = iter(pair_codecs.json_texts(list(chain.from_iterable(items))))
    return "\n".join(map("\t".join, zip(fields, fields, strict=True))).encode()
