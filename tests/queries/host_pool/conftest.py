import pytest
from clusters import Cluster


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The caller's home is that of the host `login`."""
    monkeypatch.setenv("P2PMR_HOME", str(tmp_path / "login/.local/share/p2pmr"))
    with Cluster(tmp_path) as cluster:
        yield cluster
