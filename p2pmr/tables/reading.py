"""Takes a format of text through files: settles each, parses its lines, and accounts for the bad ones."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from isal.isal_zlib import crc32
from msgspec.structs import replace

from p2pmr.files.file import File
from p2pmr.files.reader import Reader
from p2pmr.files.splits import Split
from p2pmr.files.text import CHUNK_BYTES, codec_name, first_lines
from p2pmr.tables import strays
from p2pmr.tables.account import EXAMPLE_CHARACTERS, FILTERED, MALFORMED, Account
from p2pmr.tables.formats import TIMESTAMP, Numbers, Parser, Read, Rows, TextFormat
from p2pmr.tables.row_times import SplitClocks, time_names, times_of
from p2pmr.tables.times import Window
from p2pmr.tables.times.skipping import BlockScan, Part, is_worth_caching


class Run(NamedTuple):
    """Whole records of one split."""

    split: Split
    parser: Parser
    text: bytes
    clocks: SplitClocks
    part: Part | None = None
    """Where the rows' times are noted for later scans, if they are."""


class Skipping(NamedTuple):
    """What a scan needs to use the cache of times."""

    reader: Reader
    window: Window | None
    account: Account


def runs(format: TextFormat, read: Read, split: Split, skipping: Skipping | None = None) -> Iterator[Run]:
    """Yield a split's records, without the file's header. Raises BadInput if the file cannot be read."""

    def escaped(part: Split) -> Iterator[bytes]:
        return map(strays.escape, read(part))

    texts, file = escaped(split), split.file
    if is_whole := split.start <= file.start and split.end in (None, file.size):
        texts = chain([head := first_lines(texts)], texts)
    else:
        head = first_lines(escaped(Split(file)))
    if not head:
        return
    parser = format.settle(file, head)
    clocks = SplitClocks(format, escaped, split, parser, is_whole and len(head) < CHUNK_BYTES // 2)

    def records(piece: Split) -> Iterator[bytes]:
        return filter(None, parser.records(escaped, piece, escaped(piece)))

    if not (skipping and is_worth_caching(split) and (clock := clocks.for_head(head))):
        for text in parser.records(escaped, split, texts):
            if text:
                yield Run(split, parser, text, clocks)
        return
    options = replace(format.source, paths=(), exclude=(), named=None)
    settled = crc32(head), parser.decisions
    scan = BlockScan(skipping.reader, clock, split, records, options, settled, parser.spans_lines)
    for part in scan.parts(skipping.window):
        if part.is_skipped:
            skipping.account.add(FILTERED, part.block.rows)
            skipping.account.update(part.block.others)
        else:
            yield from (Run(split, parser, text, clocks, part) for text in part.texts)


class Batch:
    """The rows of one run, or of several small files. Each column is worked out when it is asked for."""

    def __init__(self, format: TextFormat, runs: Sequence[Run], names: Sequence[str] | None) -> None:
        self.format, self.runs, self.parser = format, runs, runs[0].parser
        self.rows: Rows = self.parser.parse(b"".join(run.text for run in runs), names)
        self._times: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.rows.starts)

    @cached_property
    def _line_ends(self) -> Numbers:
        """The number of lines up to the end of each run but the last."""
        return np.cumsum([run.text.count(b"\n") for run in self.runs[:-1]], dtype=np.intp)

    def owners(self, lines: Numbers) -> Numbers:
        """Return the place in `runs` of each of these lines."""
        if len(self.runs) == 1:
            return np.zeros(len(lines), np.intp)
        return self._line_ends.searchsorted(lines, side="right")

    def column(self, name: str, type: pa.DataType | None = None) -> pa.Array:
        """Return a column as text, or in `type`. It is all null if these files lack it."""
        type = pa.string() if type is None else type
        if name == self.format.time_column and type == TIMESTAMP:
            return self.time()
        cells = self.rows.column(name) if type == pa.string() else self.rows.typed(name, type)
        return pa.nulls(len(self), type) if cells is None else cells

    def filenames(self) -> pa.DictionaryArray:
        """Return the name of each row's file."""
        names = pa.array([strays.escape(run.split.file.path) for run in self.runs], pa.string())
        return pa.DictionaryArray.from_arrays(self.owners(self.rows.starts).astype(np.int32), names)

    def time(self) -> pa.Array:
        """Return each row's time, or null where it has none. Ask it of all a split's batches, in order."""
        if self._times is None:
            clocks = [run.clocks for run in self.runs]
            self._times = times_of(self.format, self.rows, clocks, self._line_ends.tolist())
        return self._times


def least(texts: pa.Array) -> str:
    """Return the text that stands for these as an example, with its stray bytes restored."""
    return strays.unescape(pc.min(texts).as_py())


def share(reader: Reader, format: TextFormat) -> tuple[Read, list[Split]]:
    """Return how to read the source's files, and the parts of them that fall to this reader."""
    source = format.source
    codec = codec_name(source.encoding)
    splits = reader.splits(source.paths, source.exclude, cut=codec == "utf-8" and not format.whole_files)
    return partial(reader.read, codec=codec), splits


def batches(
    reader: Reader,
    format: TextFormat,
    names: Sequence[str] | None,
    account: Account,
    *,
    timed: bool = False,
    window: Window | None = None,
) -> Iterator[Batch]:
    """Yield this reader's rows, of which the columns `names` may be asked for, and if `timed` the time.

    Malformed and filtered lines go in `account`; the caller counts the rows. A file that cannot be read, or
    has only malformed lines, is named in `reader.unreadable`. Rows outside `window` may be left out.
    """
    read, splits = share(reader, format)
    names = [*names, *time_names(format)] if timed and names is not None else names
    suspects: dict[File, str] = {}
    note = ""
    skipping = Skipping(reader, window, account) if timed else None
    for group in _grouped(
        run for split in splits for run in reader.noting(runs(format, read, split, skipping))
    ):
        batch = Batch(format, group, names)
        rows, others = batch.rows, Account()
        note = note or next((run.parser.note for run in group if run.parser.note), "")
        if timed:
            batch.time()
        others.add(FILTERED, len(rows.filtered))
        if len(rows.bad):
            others.add(MALFORMED, len(rows.bad), least(rows.lines.take(rows.bad)))
            suspects |= {file: line for file, line in _without_rows(batch) if file not in suspects}
        account.update(others)
        if part := group[0].part:
            part.add(batch.time())
            part.block.others.update(others)
            part.block.is_needed |= len(rows.bad) > 0 and not len(batch)  # the file may be in another format
        if len(batch):
            yield batch
    reader.notes += filter(None, [note])
    for file, line in suspects.items():
        if not any(Batch(format, [run], ()) for run in reader.noting(runs(format, read, Split(file)))):
            reader.unreadable.append(
                f"no line of {file.name} is in the format {format.source.format}; one of them is: {line}"
            )


def _without_rows(batch: Batch) -> Iterator[tuple[File, str]]:
    """Yield each file that has a bad line in this batch and no row, with that line."""
    rows = batch.rows
    with_rows = np.bincount(batch.owners(rows.starts), minlength=len(batch.runs))
    for place, first in zip(*np.unique(batch.owners(rows.bad), return_index=True), strict=True):
        if not with_rows[place]:
            line = strays.unescape(rows.lines[rows.bad[first]].as_py()[:EXAMPLE_CHARACTERS])
            yield batch.runs[place].split.file, line


def _can_join(before: Run, after: Run) -> bool:
    is_equal = before.parser is after.parser or before.parser == after.parser
    return is_equal and after.parser.can_join(before.text, after.text)


def _grouped(runs: Iterable[Run]) -> Iterator[list[Run]]:
    """Join small runs with equal parsers, since each parse has a fixed cost."""
    group: list[Run] = []
    size = 0
    for run in runs:
        if group and (run.part or not _can_join(group[-1], run)):
            yield group
            group, size = [], 0
        group.append(run)
        if (size := size + len(run.text)) >= CHUNK_BYTES // 2 or run.part:
            yield group
            group, size = [], 0
    if group:
        yield group
