"""A table's sample is read once, and again when a file changes."""

import os

import pyarrow as pa
from support import wait_until

from p2pmr.files.access import Access, stamp_of
from p2pmr.files.reader import Reader
from p2pmr.tables.scan import describe
from p2pmr.tables.source import Source


def test_a_sample_is_kept_until_any_byte_changes(tmp_path):
    path, reads = tmp_path / "t.csv", []

    class Counting(Reader):
        def read(self, split, codec="utf-8"):
            reads.append(split)
            return super().read(split, codec)

    def write(cell):  # the size, the time and both ends stay the same
        path.write_text("n\n" + "1\n" * 10_000 + f"{cell}\n" + "1\n" * 10_000)
        os.utime(path, (10**9, 10**9))
        wait_until(lambda: stamp_of(str(path)))

    def types():
        reads.clear()
        reader = Counting(Access(roots=(os.fsencode(tmp_path),)))
        return describe(reader, Source(format="csv", paths=("t.csv",))).types

    write(2)
    assert types() == [pa.int64()] and reads
    assert types() == [pa.int64()] and not reads
    write("x")
    assert types() == [pa.string()]
