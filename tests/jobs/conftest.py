import pytest


@pytest.fixture(autouse=True)
def workplace(home, tmp_path, monkeypatch):
    """Every test has its own store, and runs in a folder of its own."""
    monkeypatch.delenv("P2PMR_STORE", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
