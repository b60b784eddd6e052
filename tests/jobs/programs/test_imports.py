"""No job is resumed or reused in silence once what its code imports has changed."""

import importlib.util
import shutil
import sys
from pathlib import Path

import pytest
from job_helpers import job_file, write

import p2pmr

SITE = "venv/site-packages"


def install(name, version, needs="", record=""):
    for old in Path(SITE).glob(f"{name}-*"):
        shutil.rmtree(old)
    info = f"{SITE}/{name}-{version}.dist-info"
    write(f"{info}/METADATA", f"Name: {name}\nVersion: {version}\n{needs}")
    write(f"{info}/top_level.txt", f"{name}_module")
    write(f"{info}/RECORD", record)
    if record:
        write(f"{info}/direct_url.json", "{}")


def submitted():
    return p2pmr.submit_job("job.py", "in", "out")


@pytest.fixture(autouse=True)
def job_that_imports(workplace, monkeypatch):
    install("used", 1, 'Requires-Dist: Under.Neath>=1\nRequires-Dist: other; extra == "more"\n')
    install("under_neath", 1, record="a")
    install("other", 1)
    monkeypatch.syspath_prepend(Path(SITE).absolute())
    write("in", "a\n")
    job_file("\ndef mapper(self, *_):\n    import used_module")


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (("used", 2), "used"),
        (("under_neath", 2), "under-neath"),
        (("under_neath", 1, "", "b"), "under-neath"),
    ],
)
def test_an_upgrade_of_what_the_job_needs_starts_it_afresh(change, named, caplog):
    first = submitted()
    install(*change)
    assert submitted().id != first.id
    assert f"{first.id} had another version of {named}" in caplog.text


def test_an_upgrade_of_anything_else_costs_no_work(caplog):
    first = submitted()
    install("other", 2)
    assert submitted().id == first.id
    assert f"resuming job {first.id}" in caplog.text


def test_resuming_after_an_upgrade_says_so(caplog):
    handle = p2pmr.submit_job("job.py", write("empty", ""), "out")
    install("used", 2)
    assert handle.resume(1).status().state == "done"
    assert "began with another version of used" in caplog.text


def test_an_edit_of_a_package_that_is_installed_in_place_makes_a_new_job(monkeypatch):
    class Finder:
        def find_spec(self, name, *_):
            spec = importlib.util.spec_from_file_location(name, Path(source).absolute())
            return spec if name == "used_module" else None

    source = write("checkout/used_module/__init__.py", "A = 1")
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    first = submitted()
    write(source, "A = 2")
    assert submitted().id != first.id


def test_a_helper_that_only_a_borrowed_module_imports_counts_too(monkeypatch):
    write("elsewhere/used_module.py", "import beside"), write("beside.py", "A = 1")
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    first = submitted()
    write("beside.py", "A = 2")
    assert submitted().id != first.id


def test_another_install_of_the_same_code_costs_no_work():
    own = "../bin/tool,{0},1\nunder_neath-1.dist-info/direct_url.json,{0},1\nx.{0}.pyc,,\nx.py,same,1"
    install("under_neath", 1, record=own.format("here"))
    first = submitted()
    install("under_neath", 1, record=own.format("there"))
    assert submitted().id == first.id


def test_imports_that_are_not_known_may_be_of_any_package_but_a_new_one():
    job_file("\ndef mapper(self, _, name):\n    __import__(name)")
    first = submitted()
    install("new", 1)
    assert submitted().id == first.id
    install("other", 2)
    assert submitted().id != first.id


def test_an_upgrade_by_the_system_counts_too():
    shutil.rmtree(f"{SITE}/under_neath-1.dist-info")
    old = Path(write(f"{SITE}/under_neath-1.egg-info/PKG-INFO", "Name: under_neath\n")).parent
    first = submitted()
    old.rename(f"{SITE}/under_neath-2.egg-info")
    assert submitted().id != first.id


def test_a_folder_on_the_path_that_cannot_be_read_is_passed_over(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, "/" + "x" * 300])
    assert submitted().id == submitted().id
