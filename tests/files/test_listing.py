"""Which files a pattern names, and that none lies outside the roots."""

import errno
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


def account(root, *patterns, exclude=()):
    """The lines, the notes and the messages for unreadable files, with paths from the root."""
    reader = Reader(Access(roots=(bytes(root),)))
    lines = list(reader.lines(patterns, exclude=exclude))
    return lines, *(
        [text.replace(f"{root}/", "") for text in texts] for texts in (reader.notes, reader.unreadable)
    )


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
    assert pattern in refusal(root, pattern)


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


def test_links_that_lead_outside_are_refused_outright_and_named_otherwise(root):
    secret = root.parent / "data[1]-secret"
    for name, target in [("file.log", secret / "key"), ("folder", secret), ("gone.log", secret / "gone")]:
        (root / name).symlink_to(target)
        assert refusal(root, name) == f"{name}: outside this peer's --data-dir"
    assert read(root, ".", "*", "*.log", "**/*") == ["a.log", "b.txt", "c.log", "d.log"]
    note = "Left out {}: outside this peer's --data-dir."
    assert account(root, "[a-g]*.log") == (["a.log"], [note.format("file.log, gone.log")], [])
    assert account(root, "[fs]*/c.log") == (["c.log"], [note.format("file.log, folder")], [])
    assert note.format("file.log, folder, gone.log") in account(root, ".")[1]
    assert f"{root}/file.log is outside" in refusal(root, "file.*")
    assert account(root, "[a-g]*.log", exclude=["[fg]*"]) == (["a.log"], [], [])
    assert read(root, "file.log", anywhere=True) == ["key"]


def test_a_folder_swapped_for_a_link_after_listing_is_not_followed(root):
    reader = Reader(Access((bytes(root),)))
    reader.check("sub/c.log")
    (root / "sub").rename(root.parent / "moved")
    (root / "sub").symlink_to(root.parent / "moved")
    assert list(reader.lines("sub/c.log")) == []
    assert reader.unreadable == [f"cannot read {root}/sub/c.log: Not a directory"]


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
    assert account(root, "sub") == (["c.log", "d.log"], ["Left out sub/pipe: not a regular file."], [])
    assert refusal(root, "sub/pipe") == "sub/pipe: not a regular file"
    assert refusal(root, "/dev/zero", anywhere=True) == "/dev/zero: not a regular file"


def test_a_file_swapped_for_a_pipe_after_listing_does_not_hang(root):
    reader = Reader(Access((bytes(root),)))
    reader.check("a.log")
    (root / "a.log").unlink()
    os.mkfifo(root / "a.log")
    assert list(reader.lines("a.log")) == []
    assert reader.unreadable == [f"cannot read {root}/a.log: not a regular file"]


@pytest.mark.parametrize(("name", "rest"), [("sub/deep", "a.log c.log"), ("sub/c.log", "a.log d.log")])
def test_what_cannot_be_read_is_named_and_costs_only_itself(root, name, rest, monkeypatch):
    def refusing(path, *arguments, **options):  # by hand, since root may read anything
        if path == os.path.basename(name):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *arguments, **options)

    real_open = os.open
    monkeypatch.setattr(os, "open", refusing)
    lines, _, unreadable = account(root, "**/*.log")
    assert (lines, unreadable) == (rest.split(), [f"cannot read {name}: Permission denied"])
    assert account(root, "**/*.log", exclude=[name])[::2] == (rest.split(), [])
    assert refusal(root, name) == f"cannot read {root / name}: Permission denied"


def test_hidden_names_and_broken_links_are_named_but_markers_are_not(root):
    (root / "sub/dangling").symlink_to("gone")
    hidden = "Left out {}: hidden by the . or _ that starts its name."
    broken = "Left out sub/dangling: a link that leads nowhere."
    assert account(root, ".")[1] == account(root, "*")[1] == [hidden.format("_b.txt, _tmp"), broken]
    assert account(root, "**/*.log")[1] == [hidden.format("_tmp")]
    assert account(root, ".", "_*", exclude=["dangling"])[1] == []


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        ("*.txt", "a.log c.log d.log"),
        ("[ac].log b.*", "d.log"),
        ("deep", "a.log b.txt c.log"),
        ("sub/", "a.log b.txt"),
        ("sub/*.log", "a.log b.txt d.log"),
        ("sub/**/*.log", "a.log b.txt"),
        ("{root}/sub/deep", "a.log b.txt c.log"),
        ("s*.log data* /sub", "a.log b.txt c.log d.log"),
    ],
)
@pytest.mark.parametrize("patterns", [".", "{root}/**/*.*", "a.log b.txt sub/c.log sub/deep/d.log"])
def test_exclude_leaves_out_files_and_folders_however_they_are_reached(root, patterns, exclude, expected):
    (root / "_b.txt").unlink()
    lines = account(root, *patterns.format(root=root).split(), exclude=exclude.format(root=root).split())[0]
    assert lines == expected.split()


def test_excluding_everything_is_an_error(root):
    with pytest.raises(BadInput, match=r"\*\.log: --exclude leaves no file to read"):
        account(root, "*.log", exclude="a.*")
