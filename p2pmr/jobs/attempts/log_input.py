"""A log's rows for a map task. Each line is used, counted as filtered out, or reported as a bad record."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.splits import Split
from p2pmr.jobs import inputs, log_rows
from p2pmr.jobs.attempt_context import Context
from p2pmr.jobs.state.records import Piece
from p2pmr.tables import strays
from p2pmr.tables.account import EXAMPLE_CHARACTERS
from p2pmr.tables.formats import Numbers

FILTERED = ("p2pmr", "filtered lines")
Namer = Callable[[int], str]


def rows(context: Context, piece: Piece, name: Namer) -> Iterator[tuple[pa.RecordBatch, Namer]]:
    """Yield batches, each with a function that names a row's line. `name` names a line of the piece."""
    settings, counters = context.settings, context.workspace.counters
    split, others = inputs.split_of(piece), inputs.reader_of(piece, settings)
    first, opening = 0, b""

    def read(part: Split) -> Iterator[bytes]:
        return context.checksums.read(piece) if part is split else others(part)

    @cache
    def lines_above() -> int:
        """Return how many lines at the piece's start belong to an entry of the piece before."""
        lines = chain.from_iterable(strays.escape(text).split(b"\n")[:-1] for text in others(split))
        return next((number for number, line in enumerate(lines) if line == opening), 0)

    def place(start: int, lines: Numbers, index: int) -> str:
        return name(lines_above() + start + int(lines[index]))

    for batch in log_rows.batches(settings, read, split):
        found, text = batch.rows, batch.runs[0].text
        opening = opening if first else text[: text.find(b"\n")]
        for index, line in enumerate(found.bad.tolist()):
            why = found.reasons.get(line) or f"not in the format {settings.input_format}"
            shown = strays.unescape(found.lines[line].as_py()[:EXAMPLE_CHARACTERS])
            context.bad_record(partial(place, first, found.bad, index), f"{why} ({shown!r})")
        if len(found.filtered):
            counters[FILTERED] = counters.get(FILTERED, 0) + len(found.filtered)
        data = log_rows.typed(batch, settings)
        if len(data):
            yield _with_stray_bytes(data) if b"\xf4" in text else data, partial(place, first, found.starts)
        first += text.count(b"\n")
        context.tick()


def _with_stray_bytes(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return the batch with the bytes that are not UTF-8 as they were, as in a job's other formats."""

    def restored(column: pa.Array) -> pa.Array:
        if column.type != pa.string() or not pc.match_substring(column.view(pa.binary()), b"\xf4").true_count:
            return column
        cells = (cell and strays.unescape(cell) for cell in column.to_pylist())
        encoded = [None if cell is None else cell.encode(errors="surrogateescape") for cell in cells]
        return pa.array(encoded, pa.binary()).view(pa.string())

    return pa.record_batch(list(map(restored, batch.columns)), batch.column_names)
