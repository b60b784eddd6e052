"""Drafts and format versions."""

import pytest

from p2pmr.common.atomic import drafting
from p2pmr.common.formats import check_version
from p2pmr.errors import StoreError


@pytest.mark.parametrize(("replace", "kept"), [(True, "new"), (False, "old")])
def test_a_draft_replaces_a_file_only_if_asked(tmp_path, replace, kept):
    (folder := tmp_path / "folder").mkdir()
    (path := folder / "file").write_text("old")
    with drafting(path, replace=replace) as draft:
        draft.write_text("new")
        assert path.read_text() == "old"
    assert (path.read_text(), list(folder.iterdir())) == (kept, [path])


def test_a_draft_that_fails_leaves_nothing(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    with pytest.raises(KeyError), drafting(folder / "made") as draft:
        (draft / "inner").mkdir(parents=True)
        raise KeyError
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("found", [0, 3, "2", None])
def test_only_the_known_versions_are_read(found):
    check_version("it", 1, 2)
    check_version("it", 2, 2)
    with pytest.raises(StoreError, match=f"it has format {found!r}, and this p2pmr reads up to 2; upgrade"):
        check_version("it", found, 2, StoreError)
