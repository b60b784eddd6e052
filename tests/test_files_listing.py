"""Which files a pattern names, and that none lies outside the roots."""

import os

import msgspec
import pytest

from p2pmr import BadInput
from p2pmr.files import Access, Reader


@pytest.fixture
def root(tmp_path):
    """Each file holds its own name. The root's name looks like a glob, and begins its neighbour's."""
    root = tmp_path / "data[1]"
    names = "a.log b.txt _b.txt _SUCCESS .a.log.crc sub/c.log sub/deep/d.log _tmp/e.log ../data[1]-secret/key"
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(os.path.basename(name))
    return root


def read(root, *patterns, **access):
    return list(Reader(Access(roots=(bytes(root),), **access)).lines(patterns))


def refusal(root, *patterns, **access):
    with pytest.raises(BadInput) as caught:
        read(root, *patterns, **access)
    return str(caught.value)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (".", "a.log b.txt c.log d.log"),
        ("*", "a.log b.txt c.log d.log"),
        ("**", "a.log b.txt c.log d.log"),
        ("sub/", "c.log d.log"),
        ("*/", "c.log d.log"),
        ("*.log", "a.log"),
        ("*.txt", "_b.txt b.txt"),
        ("[ab].???", "a.log b.txt"),
        ("*/*.log", "c.log"),
        ("**/*.log", "a.log c.log d.log"),
        ("**/**/d.log", "d.log"),
        ("sub/../a.log", "a.log"),
        ("_SUCCESS", "_SUCCESS"),
        (".a.log.crc", ".a.log.crc"),
        (".*.crc", ".a.log.crc"),
        ("_tmp", "e.log"),
    ],
)
def test_patterns(root, pattern, expected):
    assert read(root, pattern) == read(root, f"{root}/{pattern}") == expected.split()


def test_a_file_reached_in_several_ways_is_read_once(root):
    (root / "sub/link").symlink_to("../a.log")
    (root / "sub/loop").symlink_to(root)
    (root / "sub/dangling").symlink_to("gone")
    (root / "sub/self").symlink_to("self")
    assert read(root, "a.log", "./*.log", "**/*.log", "sub") == ["a.log", "c.log", "d.log", "b.txt"]


@pytest.mark.parametrize("pattern", ["gone", "*.csv", "gone/*", "a.log/x", "a.log/", "x" * 300, "\ud800"])
def test_a_pattern_that_matches_nothing_is_named(root, pattern):
    assert pattern in refusal(root, "a.log", pattern)


def test_an_empty_pattern_does_not_mean_everything(root):
    assert refusal(root, "") == "'' is not a path"


def test_a_folder_with_nothing_to_read_is_named(root):
    (root / "out").mkdir()
    (root / "out/_SUCCESS").touch()
    assert refusal(root, "out") == "out: the folder holds no files to read"


@pytest.mark.parametrize("name", ["[a].log", "a*", "?.log", "caf\udce9", "new\nline", "~", "file:a.log"])
def test_odd_names_work_outright_and_in_folders(root, name):
    (root / name).write_text("odd")
    access = msgspec.msgpack.decode(msgspec.msgpack.encode(Access((bytes(root),))), type=Access)
    assert Reader(access, listings=str(root / ".listings")).files(name) == [str(root / name)]
    assert read(root, name) == ["odd"]
    assert "odd" in read(root, ".")


def test_a_peer_with_no_roots_serves_nothing(root):
    with pytest.raises(BadInput, match="needs --data-dir"):
        Reader(Access(cwd=bytes(root))).check(str(root / "a.log"))


@pytest.mark.parametrize("way", ["..", "sub/../..", "{outside}", "up", "*/../up", "u*", "loop/../up"])
@pytest.mark.parametrize("rest", ["{}", "{}/key", "{}/*", "{}/**", "{}*/key", "{}/key/x"])
def test_nothing_outside_is_served_or_revealed(root, way, rest):
    (root / "up").symlink_to(root.parent)
    (root / "loop").symlink_to("loop")
    there = f"{way.format(outside=root.parent)}/{rest}"
    exists, absent = (refusal(root, there.format(name)) for name in ("data[1]-secret", "data[1]-absent"))
    assert exists.replace("secret", "absent") == absent


def test_links_that_lead_outside_are_refused_outright_and_passed_over_otherwise(root):
    secret = root.parent / "data[1]-secret"
    for name, target in [("file.log", secret / "key"), ("folder", secret), ("gone.log", secret / "gone")]:
        (root / name).symlink_to(target)
        assert refusal(root, name) == f"{name}: outside this peer's --data-dir"
    assert read(root, ".", "*", "*.log", "**/*") == ["a.log", "b.txt", "c.log", "d.log"]
    assert read(root, "file.log", anywhere=True) == ["key"]


def test_a_folder_swapped_for_a_link_after_listing_is_not_followed(root):
    reader = Reader(Access((bytes(root),)))
    reader.check("sub/c.log")
    (root / "sub").rename(root.parent / "moved")
    (root / "sub").symlink_to(root.parent / "moved")
    with pytest.raises(BadInput, match=r"cannot read .*c\.log"):
        list(reader.lines("sub/c.log"))


def test_a_root_may_be_a_link(root):
    (alias := root.parent / "alias").symlink_to(root)
    assert read(alias, "a.log", str(root / "b.txt"), str(alias / "sub/c.*")) == ["a.log", "c.log", "b.txt"]


def test_a_relative_pattern_is_tried_in_every_root_and_then_in_the_callers_folder(root):
    both = Reader(Access((bytes(root), bytes(root / "sub"))))
    assert list(both.lines("*.log")) == ["a.log", "c.log"]
    assert read(root, "*.log", cwd=bytes(root / "sub")) == ["a.log"]
    assert read(root, "c.log", cwd=bytes(root / "sub")) == ["c.log"]
    secret = bytes(root.parent / "data[1]-secret")
    assert "outside" in refusal(root, "key", cwd=secret)
    assert read(root, "key", cwd=secret, anywhere=True) == ["key"]


def test_pipes_and_devices_are_not_read(root):
    os.mkfifo(root / "sub/pipe")
    assert read(root, "sub") == ["c.log", "d.log"]
    assert refusal(root, "sub/pipe") == "sub/pipe: not a regular file"
    assert refusal(root, "/dev/zero", anywhere=True) == "/dev/zero: not a regular file"


def test_a_file_swapped_for_a_pipe_after_listing_does_not_hang(root):
    reader = Reader(Access((bytes(root),)))
    reader.check("a.log")
    (root / "a.log").unlink()
    os.mkfifo(root / "a.log")
    with pytest.raises(BadInput, match="not a regular file"):
        list(reader.lines("a.log"))


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read anything")
@pytest.mark.parametrize("name", ["sub/deep", "sub/c.log"])
def test_what_cannot_be_read_is_an_error_and_not_a_short_answer(root, name):
    (root / name).chmod(0)
    try:
        assert refusal(root, "**/*.log").startswith(f"cannot read {root / name}")
    finally:
        (root / name).chmod(0o700)
