"""Files as people save them give the clean file's lines, once each, or a clear error."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pool_readers import pool_reader

from p2pmr import BadInput
from p2pmr.files import Access, Reader, text
from p2pmr.files.file import File
from p2pmr.files.splits import Split, share_out

ANYWHERE = Access(anywhere=True)
LINES = ["one two", "", "caf\xe9 \u65e5\u672c", "last"]
CLEAN = "".join(line + "\n" for line in LINES).encode()
COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def read(path, count=1, encoding="utf-8"):
    readers = [pool_reader(ANYWHERE, index, count) for index in range(count)]
    lines = [line for reader in readers for line in reader.lines(str(path), encoding)]
    for message in (message for reader in readers for message in reader.unreadable):
        raise BadInput(message)
    return lines


def saved(folder, data, name="a.txt"):
    (folder / name).write_bytes(data)
    return folder / name


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize(
    "data",
    [CLEAN, CLEAN[:-1], CLEAN.replace(b"\n", b"\r\n"), CLEAN.replace(b"\n", b"\r"), codecs.BOM_UTF8 + CLEAN],
    ids=["clean", "no final newline", "CRLF", "CR", "byte order mark"],
)
def test_ways_to_save_a_file_give_the_same_lines(tmp_path, data, count):
    assert read(saved(tmp_path, data), count) == LINES


def test_stray_bytes_and_other_separators_pass_through(tmp_path):
    line = b"caf\xe9 \x00 \x0c \xe2\x80\xa8 \xef\xbb\xbf"
    assert read(saved(tmp_path, line + b"\n")) == [line.decode(errors="surrogateescape")]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_wide_text_needs_its_encoding_named(tmp_path, encoding, compress):
    path = saved(tmp_path, compress("\r\n".join(LINES).encode(encoding)))
    for wrong in ("utf-8", "cp1252"):
        with pytest.raises(BadInput, match=r"a\.txt .*--encoding"):
            read(path, 3, wrong)
    assert read(path, 3, encoding) == LINES


def test_other_encodings(tmp_path):
    path = saved(tmp_path, b"caf\xe9 \x80\n")
    assert read(path, 2, "cp1252") == ["caf\xe9 \u20ac"]
    with pytest.raises(BadInput, match=r"a\.txt is not utf-16"):
        read(path, 1, "utf-16")
    for name in ("klingon", "hex", ""):
        with pytest.raises(BadInput, match="unknown encoding"):
            read(path, 1, name)


@pytest.mark.parametrize("suffix", COMPRESS)
def test_every_member_is_read_whatever_the_name(tmp_path, suffix):
    data = b"".join(map(COMPRESS[suffix], [CLEAN[:5], b"", CLEAN[5:], b"x\n" * 1_500_000]))
    for name in (f"a.{suffix}", "a.log.1"):
        assert read(saved(tmp_path, data, name), 3) == LINES + ["x"] * 1_500_000


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("chunk_bytes", [1, 2, 7, len(CLEAN)])
def test_a_member_may_end_anywhere_in_a_chunk(tmp_path, monkeypatch, suffix, chunk_bytes):
    monkeypatch.setattr(text, "CHUNK_BYTES", chunk_bytes)
    assert read(saved(tmp_path, b"".join(map(COMPRESS[suffix], [CLEAN, b"", CLEAN])))) == LINES * 2


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz"])
def test_padding_between_members_is_passed_over(tmp_path, suffix):
    assert read(saved(tmp_path, (COMPRESS[suffix](CLEAN) + bytes(8)) * 2)) == LINES * 2


@pytest.mark.parametrize("suffix", COMPRESS)
def test_a_damaged_compressed_file_is_named(tmp_path, suffix):
    member = COMPRESS[suffix](CLEAN)
    cut = [(member * 2)[:length] for length in range(2 * len(member)) if length != len(member)]
    for data in [*cut, b"?" + member[1:], member + b"?" + member[1:]]:
        with pytest.raises(BadInput, match=rf"a\.{suffix}: damaged or incomplete"):
            read(saved(tmp_path, data, f"a.{suffix}"))


@pytest.mark.parametrize("compress", [bytes, *COMPRESS.values()], ids=["plain", *COMPRESS])
@pytest.mark.parametrize("kind", ["zip", tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_is_named_and_the_rest_is_read(tmp_path, kind, compress):
    path, archive = saved(tmp_path, CLEAN), io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(archive, "w") as packer:
            packer.write(path)
    else:
        with tarfile.open(fileobj=archive, mode="w", format=kind) as packer:
            packer.add(path)
    saved(tmp_path, compress(archive.getvalue()), "old")
    readers = [pool_reader(ANYWHERE, index, 3) for index in range(3)]
    assert [line for reader in readers for line in reader.lines(str(tmp_path))] == LINES
    [message] = {message for reader in readers for message in reader.unreadable}
    assert f"{tmp_path}/old: {'zip' if kind == 'zip' else 'tar'} is not supported" in message


def test_a_file_that_was_compressed_twice_is_not_taken_for_text(tmp_path):
    with pytest.raises(BadInput, match="gzip inside a compressed file"):
        read(saved(tmp_path, bz2.compress(gzip.compress(CLEAN))))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from([b"a", b"bcd", b"\n", b"\r", b"\r\n", b"\xe9", codecs.BOM_UTF8]), max_size=25),
    st.integers(1, 9),
    st.integers(1, 5),
)
def test_any_split_size_gives_each_line_once(pieces, split_bytes, chunk_bytes):
    data = b"".join(pieces)
    fs = SimpleNamespace(open=lambda _: io.BytesIO(data))
    file = File(b"a", b"s3://bucket/a", len(data), "", 0, 0)
    splits = [Split(file, *edges) for edges in pairwise([*range(0, len(data), split_bytes), len(data)])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "CHUNK_BYTES", chunk_bytes)
        patch.setattr(text, "_SCAN_BYTES", chunk_bytes)
        found = b"".join(run for split in splits for run in text.read_split(fs, split))
    assert found == b"".join(line + b"\n" for line in data.removeprefix(codecs.BOM_UTF8).splitlines())


def listed(name, size, compression=""):
    return File(name.encode(), name.encode(), size, compression, 0, 0)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 50_000), st.sampled_from(["", "gzip"]))), st.integers(1, 9))
def test_shares_tile_the_files(shapes, count):
    files = [listed(f"{number:03}", *shape) for number, shape in enumerate(shapes)]
    splits = [split for share in share_out(files, count, cut=True) for split in share]
    for file in files:
        spans = sorted((s.start, file.size if s.end is None else s.end) for s in splits if s.file == file)
        assert [start for start, _ in spans] + [file.size] == [0] + [end for _, end in spans]
        assert len(spans) == 1 or not file.compression


def test_plain_files_even_out_what_cannot_be_cut():
    packed, plain = listed("a.gz", 2_000_000, "gzip"), listed("b", 50_000_000)
    shares = share_out([packed, plain], 3, cut=True)
    assert shares[0][0] == Split(packed)
    assert [round((share[-1].end - share[-1].start) / 1e6) for share in shares] == [10, 20, 20]


def test_whole_files_are_shared_by_size(tmp_path):
    paths = [str(saved(tmp_path, b"x" * size, name)) for name, size in [("a", 9), ("b", 90_000), ("c", 0)]]
    shares = [pool_reader(ANYWHERE, index, 2).files(str(tmp_path)) for index in range(2)]
    assert shares == [[paths[1]], [paths[0], paths[2]]]


def test_batches_hold_each_line_with_its_path(tmp_path):
    first, second = saved(tmp_path, b"x\n\n\xff", "a"), saved(tmp_path, b"y\r\n", "b")
    [batch] = Reader(ANYWHERE).batches(str(tmp_path))
    assert batch.to_pydict() == {
        "path": [bytes(first)] * 3 + [bytes(second)],
        "line": [b"x", b"", b"\xff", b"y"],
    }


def test_readers_keep_to_the_first_listing_while_files_grow_and_appear(tmp_path):
    (data := tmp_path / "data").mkdir()
    listings = tmp_path / "query" / "listings"
    growing, empty = saved(data, CLEAN), saved(data, b"", "empty")
    Reader(ANYWHERE, listings=str(listings)).check([str(data)])
    for path in (growing, empty, data / "new"):
        with path.open("ab") as stream:
            stream.write(b"late\n" * 1000)
    readers = [pool_reader(ANYWHERE, index, 3, str(listings)) for index in range(3)]
    assert [line for reader in readers for line in reader.lines(str(data))] == LINES
    assert listings.stat().st_mode & 0o777 == 0o700


def test_readers_that_race_to_list_a_growing_file_agree(tmp_path):
    path = saved(tmp_path, b"")
    numbers = iter(range(800))

    def share(index):
        with path.open("a") as stream:
            stream.write("".join(f"{next(numbers)}\n" for _ in range(100)))
        return list(pool_reader(ANYWHERE, index, 8, str(tmp_path / "listings")).lines(str(path)))

    with ThreadPoolExecutor(8) as threads:
        lines = [line for part in threads.map(share, range(8)) for line in part]
    assert len(lines) >= 100
    assert lines == path.read_text().splitlines()[: len(lines)]


@pytest.mark.parametrize("path", ["/proc/filesystems", "/sys/devices/system/cpu/online"])
def test_files_whose_size_is_made_up_are_read_whole(path):
    if not os.path.exists(path):
        pytest.skip("this system has no such file")
    with open(path) as stream:
        assert read(path, 3) == stream.read().splitlines() != []


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 3])
def test_the_line_limit_is_exact(tmp_path, count):
    path = saved(tmp_path, b"a\r\n" + b"x" * text.MAX_LINE_BYTES + b"\r\nb")
    assert list(map(len, read(path, count))) == [1, text.MAX_LINE_BYTES, 1]
    path.write_bytes(b"x" * (text.MAX_LINE_BYTES + 1))
    with pytest.raises(BadInput, match=r"a\.txt has a line past the limit of 64 MiB"):
        read(path, count)


@pytest.mark.parametrize("suffix", ["txt", "gz", "xz", "zst"])
def test_memory_is_flat_in_the_size_of_a_file(tmp_path, suffix):
    path = saved(tmp_path, COMPRESS.get(suffix, bytes)(b"line\n" * 1_000_000) * 12, f"a.{suffix}")
    tracemalloc.start()
    try:
        size = sum(len(block.text) for block in Reader(ANYWHERE).blocks(str(path)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size == 60_000_000
    assert peak < 25_000_000


def test_describing_the_tasks_loads_no_heavy_library():
    code = (
        "import sys, p2pmr.files, p2pmr.builtin.grep, p2pmr.builtin.wordcount;"
        "print({'pyarrow', 'numpy', 'isal'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
