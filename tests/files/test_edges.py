"""Links that are named outright, exclusions, signatures, and the cost of waiting for a rotation."""

import io
import os
import subprocess
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from p2pmr import BadInput
from p2pmr.files import Access, Reader
from p2pmr.files.rotated import open_files


def account(root, *patterns, exclude=()):
    reader = Reader(Access((bytes(root),)))
    lines = [
        line for block in reader.unshared().blocks(patterns, exclude=exclude) for line in block.text.split()
    ]
    return lines, reader.unreadable


@pytest.fixture
def root(tmp_path):
    (tmp_path / "log/old").mkdir(parents=True)
    (tmp_path / "log/app.log").write_text("new\n")
    (tmp_path / "log/old/app.log").write_text("old\n")
    return tmp_path / "log"


@pytest.mark.parametrize(
    ("target", "named", "why"),
    [("gone", "link", "leads nowhere"), ("..", "link", "outside"), ("..", "link/pod.log", "outside")],
)
def test_a_link_that_is_named_outright_and_cannot_be_followed_is_unreadable(root, target, named, why):
    (root / "link").symlink_to(target)
    listing = Reader(Access((bytes(root),)))._list(["app.log", named, "/elsewhere/x.log", "../x.log"], ())
    [message] = listing.unreadable
    assert message.startswith(f"cannot read {root / named}: ") and why in message
    assert [file.name for file in listing.files] == [f"{root}/app.log"]


@pytest.mark.parametrize("glob", ["old", "log/old", "*/old/*"])
def test_an_exclusion_may_begin_in_a_folder_that_the_pattern_spells_out(root, glob):
    assert account(root, str(root), exclude=glob) == ([b"new"], [])


def test_an_exclusion_with_braces_is_refused(root):
    (root / "{a,b}").write_text("braced\n")
    with pytest.raises(BadInput, match="repeat --exclude"):
        account(root, ".", exclude="*.{gz,zst}")
    assert account(root, ".", exclude="[{]a,b}") == ([b"new", b"old"], [])


def parquet():
    pq.write_table(pa.table({"a": [1]}), stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Parquet", parquet()),
        ("7z", b"7z\xbc\xaf\x27\x1c\0\4" + bytes(24)),
        ("rar", b"Rar!\x1a\x07\x01\0"),
        ("ar", b"!<arch>\n" + b"a/".ljust(48) + b"2".ljust(10) + b"`\nx\n"),
    ],
)
def test_another_format_is_refused_by_its_signature(root, name, content):
    (root / "data").write_bytes(content)
    lines, [message] = account(root, "app.log", "data")
    assert lines == [b"new"] and f" {name} " in message


@pytest.mark.parametrize(
    "text",
    [
        "PAR1,PAR2",
        "PK,name",
        "070701" + "0" * 200,
        "!<arch>\nis how a library starts\n" * 9,
        "x" * 257 + "ustar  00",
        "BZh9 Rar! 7z",
        "-----BEGIN PRIVATE KEY----- was not found",
        "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----",
    ],
)
def test_text_that_starts_like_another_format_is_read(root, text):
    (root / "data").write_text(text + "\n")
    assert account(root, "data") == (text.encode().split(), [])


def test_many_fresh_copies_cost_one_wait_and_one_look_at_the_processes(root, monkeypatch):
    for number in range(30):
        (root / f"app.log.{number}").write_text("new\n")
    waits, looks = [], []
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(open_files, "_holders", lambda writing: looks.append(writing) or {})
    assert account(root, "app.log*") == ([b"new"] * 31, [])
    assert sum(waits) <= 0.5 and looks == [True]


def test_a_writer_is_seen_on_a_system_with_neither_leases_nor_proc(root, monkeypatch):
    is_folder = os.path.isdir
    monkeypatch.setattr(open_files, "_kernel_sees_writer", lambda *_: None)
    monkeypatch.setattr(os.path, "isdir", lambda path: path != "/proc/self/fd" and is_folder(path))
    with (
        (root / "app.log").open("ab", buffering=0) as stream,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=stream),
    ):
        stream.write(b"half")
        assert account(root, "app.log") == ([b"new"], [])
    assert account(root, "app.log") == ([b"new", b"half"], [])


def test_a_busy_folder_is_not_listed_again_for_each_renamed_file(root, monkeypatch):
    logs = [root / f"{number}.txt" for number in range(50)]
    for log in logs:
        log.write_text(log.stem)
    (reader := Reader(Access((bytes(root),)))).check("*.txt")
    for log in logs:
        log.rename(f"{log}.1")
    looks, look = [], reader._fs.ls
    monkeypatch.setattr("p2pmr.files.rotated.rotation.stamp_of", lambda _: None)
    monkeypatch.setattr(reader._fs, "ls", lambda folder: looks.append(folder) or look(folder))
    assert sorted(map(int, reader.lines("*.txt"))) == [*range(50)]
    assert len(looks) < 5
