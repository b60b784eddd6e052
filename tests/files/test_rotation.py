"""A live log gives each of its lines once, however and whenever it is rotated."""

import bz2
import gzip
import os
import shutil
import subprocess
import sys
import time

import pytest
from pool_readers import pool_reader

from p2pmr.files import Access, listing, text
from p2pmr.files.rotated import open_files

LINES = [f"line {number}" for number in range(3000)]
OLD = ["older"]


def as_bytes(lines):
    return "".join(f"{line}\n" for line in lines).encode()


@pytest.fixture
def log(tmp_path, monkeypatch):
    """app.log, with an earlier rotation beside it. It is read in several chunks."""
    monkeypatch.setattr(text, "CHUNK_BYTES", 4096)
    (tmp_path / "logs/old").mkdir(parents=True)
    (tmp_path / "logs/app.log.1").write_bytes(as_bytes(OLD))
    (tmp_path / "logs/app.log").write_bytes(as_bytes(LINES))
    return tmp_path / "logs/app.log"


def beside(log, suffix):
    return log.with_name(log.name + suffix)


def rename(log):
    beside(log, ".1").rename(beside(log, ".2"))
    log.rename(beside(log, ".1"))
    log.touch()


def copytruncate(log):
    beside(log, ".1").rename(beside(log, ".2"))
    shutil.copy(log, beside(log, ".1"))
    os.truncate(log, 0)


def copytruncate_with_hole(log):
    size = log.stat().st_size
    copytruncate(log)
    os.truncate(log, size + 4)


def compressing(rotate, suffix=".gz", compress=gzip.compress):
    def rotate_and_compress(log):
        rotate(log)
        beside(log, ".1" + suffix).write_bytes(compress(beside(log, ".1").read_bytes()))
        beside(log, ".1").unlink()

    return rotate_and_compress


def to_old_folder(log):
    log.rename(log.parent / "old/2026-03-01")
    log.touch()


ROTATIONS = {
    "rename": rename,
    "copytruncate": copytruncate,
    "copytruncate with a hole": copytruncate_with_hole,
    "rename and gzip": compressing(rename),
    "copytruncate and bzip2": compressing(copytruncate, ".bz2", bz2.compress),
    "to another folder": to_old_folder,
}
rotations = pytest.mark.parametrize("rotate", ROTATIONS.values(), ids=ROTATIONS)


def readers(log, count=1):
    listings = str(log.parent.parent / "listings")
    return [pool_reader(Access((bytes(log.parent),)), index, count, listings) for index in range(count)]


def read(some, pattern):
    lines = [line for reader in some for line in reader.lines(pattern)]
    assert [message for reader in some for message in reader.unreadable] == []
    return lines


@rotations
@pytest.mark.parametrize(
    ("pattern", "expected"), [("app.log*", LINES + OLD), ("app.log", LINES)], ids=["all", "one"]
)
def test_rotation_after_listing(log, rotate, pattern, expected):
    three = readers(log, 3)
    three[0].check(pattern)
    rotate(log)
    with log.open("ab") as stream:
        stream.write(b"late\n" * 9000)
    assert read(three, pattern) == expected


@rotations
def test_rotation_between_two_reads(log, rotate):
    [reader] = readers(log)
    [split] = reader._share("app.log", (), cut=True)
    texts = text.read_split(reader._fs, split)
    first = next(texts)
    rotate(log)
    assert len(first) < 5000 and first + b"".join(texts) == as_bytes(LINES)


@rotations
@pytest.mark.parametrize("files_opened", [0, 1, 2])
def test_rotation_while_the_files_are_listed(log, rotate, files_opened, monkeypatch):
    def opening(*arguments):
        if len(calls) == files_opened == 0:
            rotate(log)
        calls.append(file := real(*arguments))
        if len(calls) == files_opened:
            rotate(log)
        return file

    calls, real = [], listing._Lister._opened
    monkeypatch.setattr(listing._Lister, "_opened", opening)
    assert sorted(read(readers(log, 2), ".")) == sorted(LINES + OLD)


COPIER = """
import gzip, sys
with open(sys.argv[1], "rb") as source, open(sys.argv[2], "wb", 0) as copy:
    copy.write((gzip.compress if sys.argv[2].endswith("gz") else bytes)(source.read())[:3000])
    print(flush=True), input()
"""


@pytest.mark.parametrize("suffix", ["-20260301", ".gz"])
def test_a_copy_that_is_still_being_made_does_not_count(log, suffix):
    line = [sys.executable, "-c", COPIER, log, beside(log, suffix)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as copier:
        copier.stdout.readline()
        try:
            assert read(readers(log), "app.log*") == LINES + OLD
        finally:
            copier.communicate(b"\n")


def test_files_that_are_merely_alike_all_count(log):
    shutil.copy(log, beside(log, ".2"))
    os.link(log, beside(log, ".3"))
    beside(log, ".4.gz").write_bytes(gzip.compress(log.read_bytes()))
    with beside(log, ".2").open("ab"):
        assert sorted(read(readers(log), ".")) == sorted(LINES * 4 + OLD)


@pytest.mark.parametrize("later", [[], ["written since"]])
def test_a_compressed_copy_beside_its_plain_name_is_left_out(log, later):
    beside(log, ".gz").write_bytes(gzip.compress(log.read_bytes()))
    with log.open("a") as file:
        file.writelines(f"{line}\n" for line in later)
    assert sorted(read(readers(log, 2), "app.log*")) == sorted(LINES + later + OLD)
    [reader] = readers(log)
    assert len(list(reader.lines("app.log*"))) == len(LINES + later + OLD)
    assert reader.notes == [f"Left out {log}.gz: a compressed copy of a file that is read."]


def test_two_compressed_copies_count_once(log):
    beside(log, ".gz").write_bytes(gzip.compress(log.read_bytes()))
    beside(log, ".bz2").write_bytes(bz2.compress(log.read_bytes()))
    log.unlink()
    assert sorted(read(readers(log), "app.log*")) == sorted(LINES + OLD)


@pytest.mark.parametrize("changed", [[*LINES, "more"], [*LINES[:-1], "other"], ["other", *LINES[1:]]])
def test_a_compressed_file_of_that_name_with_any_other_line_counts(log, changed):
    beside(log, ".gz").write_bytes(gzip.compress("".join(f"{line}\n" for line in changed).encode()))
    assert sorted(read(readers(log), "app.log*")) == sorted(LINES + changed + OLD)


def test_a_task_that_opens_files_itself_gets_their_present_names(log):
    [reader] = readers(log)
    reader.check("app.log*")
    rename(log)
    assert reader.files("app.log*") == [f"{log}.1", f"{log}.2"]


def edit(log):
    with log.open("r+b") as stream:
        os.pwrite(stream.fileno(), b"X", 9000)
    os.utime(log, ns=(0, log.stat().st_mtime_ns + 1))


@pytest.mark.parametrize(
    "change",
    [os.unlink, edit, lambda log: os.truncate(log, 3), lambda log: log.write_bytes(b"other\n" * 9999)],
    ids=["deleted", "edited", "cut", "emptied and refilled"],
)
def test_a_file_whose_lines_are_gone_is_named_and_the_rest_is_read(log, change):
    [reader] = readers(log)
    reader.check("app.log*")
    change(log)
    assert list(reader.lines("app.log*")) == OLD
    [message] = reader.unreadable
    assert message.startswith(f"cannot read {log}: it was") and message.endswith("after it was listed")


def test_no_line_from_after_a_truncation_gets_out(log):
    log.write_bytes(b"old\n" * 1_000_000)
    [reader] = readers(log)
    blocks = reader.blocks("app.log")
    next(blocks)
    log.write_bytes(b"new\n" * 1_000_000)
    assert not any(b"new" in block.text for block in blocks)
    assert reader.unreadable[0].endswith("only a part of it is counted")


@pytest.mark.parametrize("has_leases", [True, False])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_unended_line_is_left_out_only_while_a_writer_holds_the_file(
    log, encoding, has_leases, monkeypatch
):
    def account():
        shutil.rmtree(log.parent.parent / "listings", ignore_errors=True)
        three = readers(log, 3)
        lines = [line for reader in three for line in reader.lines("app.log", encoding)]
        return lines, [text for reader in three for text in reader.notes + reader.unreadable]

    if not has_leases:
        monkeypatch.setattr(open_files, "_kernel_sees_writer", lambda *_: None)
    with log.open("w", encoding=encoding) as stream:
        print("98765", file=stream, flush=True)
        assert account() == (["98765"], [])
        print("98", end="", file=stream, flush=True)
        assert account() == (["98765"], [f"Left out the last line of {log}: it is still being written."])
    with log.open():
        assert account() == (["98765", "98"], [])


@pytest.mark.parametrize(("age", "expected"), [(5, ["1"]), (90, ["1", "2"])])
def test_another_users_file_is_being_written_for_a_minute(log, age, expected, monkeypatch):
    log.write_text("1\n2")
    os.utime(log, (0, time.time() - age))
    monkeypatch.setattr(os, "geteuid", lambda: log.stat().st_uid + 1)
    assert read(readers(log), "app.log") == expected


@pytest.mark.parametrize("zeros", [1, 4, 4099, 3 << 20, 1 << 40])
def test_leading_zeros_are_passed_over(log, zeros):
    with log.open("wb") as stream:
        stream.seek(zeros)
        stream.write(as_bytes(LINES))
    assert read(readers(log, 3), "app.log") == LINES
    if zeros < 1 << 30:
        beside(log, ".gz").write_bytes(gzip.compress(log.read_bytes()))
        beside(log, ".0").write_bytes(bytes(zeros))
        assert read(readers(log, 3), ["app.log.gz", "app.log.0"]) == LINES
