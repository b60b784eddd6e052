"""Entries that span lines, such as a stamped line with the stack trace under it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.arrow import pieces, split_lines
from p2pmr.files.file import File
from p2pmr.files.splits import Split
from p2pmr.files.text import MAX_LINE_BYTES
from p2pmr.tables.formats import Mask, Numbers, Parser, Read, Rows, mask_of, taken, too_long
from p2pmr.tables.logs.plain import Lines
from p2pmr.tables.times.clock import FileStamps
from p2pmr.tables.times.detection import Place
from p2pmr.tables.times.stamps import in_lines

_FIRST_LOOK_BYTES = 1 << 10


class EntryRows(Rows):
    """An entry is a line that begins one and the lines under it, without the blank ones at its end."""

    def __init__(self, text: bytes, parser: "EntryParser") -> None:
        super().__init__(text)
        filled = np.flatnonzero(self.filled())
        begins = parser.begins(self.lines)[filled]
        begins[:1] = True  # the file may start in the middle of an entry
        self.starts = filled[begins]
        if begins.all():
            self._entries = taken(self.lines, filled)
            return
        offsets = np.concatenate([[0], np.cumsum(pc.binary_length(self.lines).to_numpy() + 1)])
        lasts = filled[np.append(begins[1:], True)]
        self._entries = pieces(text, offsets[self.starts], offsets[lasts + 1] - 1).view(pa.string())

    def names(self) -> Sequence[str]:
        return ["text"]

    def column(self, name: str) -> pa.Array | None:
        return self._entries if name == "text" else None

    def texts(self, rows: Numbers | None = None) -> pa.Array:
        return taken(self._entries, rows)


@dataclass(frozen=True)
class EntryParser(Parser):
    """An entry belongs to the split in which it begins, so a reader reads on past the end of its split."""

    place: Place | None = None
    """Where the lines that begin an entry have their stamp. If None, they are those that are not indented."""
    spans_lines = True

    def begins(self, lines: pa.Array) -> Mask:
        """Return which lines begin an entry."""
        if self.place:
            return in_lines(lines, self.place, None).is_found
        return mask_of(pc.match_substring_regex(lines, r"^\S"))

    def records(self, read: Read, split: Split, texts: Iterator[bytes]) -> Iterator[bytes]:
        held = b"" if split.start > split.file.start else next(texts, b"")
        for text in texts:
            first = self._first_entry(text)
            held = held and _extended(held, text[:first], split.file)
            if first < len(text):
                yield held
                held = text[first:]
        if held and split.end not in (None, split.file.size):
            end, size = split.end or 0, split.file.size or 0
            near = min(end + _FIRST_LOOK_BYTES, size)
            for text in chain.from_iterable(
                read(Split(split.file, *each)) for each in [(end, near), (near, size)]
            ):
                first = self._first_entry(text)
                held = _extended(held, text[:first], split.file)
                if first < len(text):
                    break
        yield held

    def can_join(self, before: bytes, after: bytes) -> bool:
        return (
            self._first_entry(after[: after.find(b"\n") + 1]) == 0 if self.place else not after[:1].isspace()
        )

    def _first_entry(self, text: bytes) -> int:
        """Return where the first entry begins, or the length of the text if none does."""
        for part in (text[: text.find(b"\n", _FIRST_LOOK_BYTES) + 1], text):
            lines = split_lines(part).view(pa.string())
            if part and (begins := self.begins(lines)).any():
                count = int(begins.argmax())
                return count + int(pc.binary_length(lines[:count]).to_numpy().sum())
        return len(text)

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        return EntryRows(text, self)


def _extended(held: bytes, more: bytes, file: File) -> bytes:
    if more and len(held) + len(more) > MAX_LINE_BYTES:
        raise too_long(file)
    return held + more


class Entries(Lines):
    def settle(self, file: File, head: bytes) -> Parser:
        return EntryParser(FileStamps(lambda _: [head], file, can_seek=False).place)
