import pytest


@pytest.fixture(autouse=True)
def workplace(home, tmp_path, monkeypatch):
    """Every test has its own store, and runs in a folder of its own."""
    monkeypatch.delenv("P2PMR_STORE", raising=False)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")


@pytest.fixture(
    params=[
        "embedded",
        "redis",
        *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("redis+s3", "aws")),
    ]
)
def store(request, monkeypatch):
    """The URL of each kind of store in turn."""
    if request.param.endswith("+s3"):
        monkeypatch.setenv("P2PMR_FILES", request.getfixturevalue("bucket") + "/files")
    if request.param == "aws":
        return request.getfixturevalue("aws")
    return "store" if request.param == "embedded" else request.getfixturevalue("redis_server").url
