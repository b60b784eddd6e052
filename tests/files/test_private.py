"""No peer serves a p2pmr home or a bundle, by any path."""

import gzip
import lzma
import os
import shutil

import pytest
from pool_readers import pool_reader

from p2pmr import BadInput
from p2pmr.files import Access, Reader
from p2pmr.jobs.stores import open_stores
from p2pmr.queries.trust import bundles, credentials
from p2pmr.queries.trust.roles import Identity, Role


@pytest.fixture
def root(tmp_path, home):
    """A served folder that holds one log, and the home."""
    credentials.ensure()
    (home / "pool.log").write_text("secret\n")
    (tmp_path / "a.log").write_text("public\n")
    return tmp_path


@pytest.fixture(params=["--data-dir", "local pool"])
def access(request, root):
    return Access((bytes(root),)) if request.param == "--data-dir" else Access(anywhere=True, cwd=bytes(root))


def check_withheld(access, root, named, shown=None):
    """A scan gives the rest and names what it left out. Naming that outright is an error."""
    for count in (1, 5):
        readers = [pool_reader(access, index, count) for index in range(count)]
        assert [line for reader in readers for line in reader.lines(".")] == ["public"]
    assert Reader(access).files(".") == [str(root / "a.log")]
    assert any(str(root / (shown or named)) in note and "no peer serves" in note for note in readers[0].notes)
    assert readers[0].unreadable == []
    with pytest.raises(BadInput, match="no peer serves"):
        Reader(access).check(named)


@pytest.mark.parametrize("named", ["home", "home/pool.log", "home/absent", "h*/*/ca.key", "home/**"])
@pytest.mark.parametrize("is_own", [True, False])
def test_a_home(access, root, named, is_own, monkeypatch):
    if is_own:
        shutil.rmtree(root / "home/credentials")
    else:
        monkeypatch.setenv("P2PMR_HOME", str(root / "elsewhere"))
    check_withheld(access, root, named, "home")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_link_into_the_home(access, root, link):
    link(root / "home/pool.log", root / "b.log")
    check_withheld(access, root, "b.log")


def test_a_data_dir_inside_the_home(root):
    with pytest.raises(BadInput, match="part of a p2pmr home"):
        Reader(Access((bytes(root / "home/credentials"),))).check("ca.pem")


@pytest.mark.parametrize("store", ["other/jobs", "other"])
def test_a_job_store(access, root, store):
    open_stores(root / store).status.put("table", "key", b"secret")
    check_withheld(access, root, f"{store}/jobs.sqlite", "other")


FORMS = {
    "plain": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz of UTF-16": lambda text: lzma.compress(text.encode("utf-16")),
    "pasted": lambda text: ("# settings\n" * 900 + text.replace("\n", "\r\n      ")).encode(),
    "its key alone": lambda _: credentials.load("client").key,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_bundle_under_any_name(access, root, form):
    bundle = bundles.Bundle(Identity(Role.READER, "rd"), credentials.load("client"), {})
    (root / "b.log").write_bytes(form(bundles.text_of(bundle)))
    check_withheld(access, root, "b.log")


def test_a_log_that_quotes_a_key_is_served(root):
    (root / "a.log").write_bytes(b"12:00 oops\n" + credentials.load("client").key)
    assert next(Reader(Access((bytes(root),))).lines("a.log")) == "12:00 oops"


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="this system has no /proc")
@pytest.mark.parametrize("path", ["environ", "mem", "root{home}/pool.log", "fd/{held}"])
def test_no_way_leads_through_proc(root, path):
    with (root / "home/pool.log").open() as held, pytest.raises(BadInput, match="no peer serves"):
        Reader(Access((b"/",))).check("/proc/self/" + path.format(home=root / "home", held=held.fileno()))


def test_a_listed_folder_that_a_home_replaces_gives_nothing_of_the_home(access, root, home):
    (root / "logs").mkdir()
    (root / "logs/pool.log").write_text("public\n")
    lister, reader = (Reader(access, listings=str(root / "listings")) for _ in range(2))
    lister.check("logs")
    shutil.rmtree(root / "logs")
    shutil.copytree(home, root / "logs")
    assert list(reader.lines("logs")) == []
    assert "no peer serves" in reader.unreadable[0]
