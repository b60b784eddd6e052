import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, settings
from issuing import YEAR, issued
from proxy import Proxy
from servers import MotoServer, RedisServer, keep_off_the_cloud, new_bucket
from support import TASKS, Fleet, Namespaces, is_running, need, own_home, wait_until

import p2pmr
from p2pmr.queries.trust import bundles

keep_off_the_cloud()
# A run in the background ignores Ctrl-C, and so would every command that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def session_home(tmp_path_factory):
    """No test touches the user's own home or pool, and none leaves a process behind."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("P2PMR_HOME", str(tmp_path_factory.mktemp("home")))
        for name in ("P2PMR_PEER", "P2PMR_BUNDLE", "P2PMR_CONFIG", "P2PMR_STORE", "P2PMR_FILES"):
            patch.delenv(name, raising=False)
        yield
    wait_until(lambda: not [child for child in psutil.Process().children() if is_running(child.pid)])


@pytest.fixture(scope="module", autouse=True)
def no_remembered_peers(session_home):
    """A peer has nothing of what an earlier module's peer of the same name stored."""
    for stored in ("peers", "audit", "detached", "installed", "journals"):
        shutil.rmtree(Path(os.environ["P2PMR_HOME"], stored), ignore_errors=True)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A p2pmr home of this test's own."""
    monkeypatch.setenv("P2PMR_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def host(fleet, tmp_path):
    """Starts a peer that has nothing but its bundle and a home of its own."""

    def start(name, *options, life=YEAR, **more):
        if not (path := tmp_path / f"{name}.toml").exists():
            path.write_text(bundles.text_of(issued("peer", name, life)))
        return fleet.start(name, "--bundle", path, *options, env=own_home(tmp_path / name), **more)

    return start


@pytest.fixture
def fleet(home):
    with Fleet() as fleet:
        yield fleet


@pytest.fixture(scope="module")
def pool():
    """Eight peers with the test tasks, for tests that harm no peer."""
    with p2pmr.LocalPool(8, tasks=[TASKS]) as pool:
        yield pool


@pytest.fixture(scope="module")
def client(pool):
    with p2pmr.Client(pool.addresses[3]) as client:
        yield client


@pytest.fixture
def redis_server(tmp_path):
    """Its `url` is a --store."""
    need("redis-server")
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="session")
def moto_server(session_home, tmp_path_factory):
    with MotoServer(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture
def aws(moto_server, monkeypatch):
    """Points this test and its children at moto, and gives a new --store there."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.url)
    return f"aws://test-{os.urandom(4).hex()}"


@pytest.fixture
def bucket(aws):
    """The URL of a new bucket."""
    return new_bucket()


@pytest.fixture
def proxy(aws, moto_server, monkeypatch):
    """Between this test and moto. boto3 does not retry, so that the product must."""
    with Proxy(moto_server.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        yield proxy


@pytest.fixture
def namespaces():
    with Namespaces() as namespaces:
        yield namespaces


@pytest.fixture
def two_hosts(namespaces):
    """Two network namespaces, and a cable between them that can silently drop everything."""
    hosts = [namespaces.add(side) for side in (1, 2)]
    namespaces.connect("cable", {host: f"10.77.0.{side}/24" for side, host in enumerate(hosts, 1)})
    for side, host in enumerate(hosts, 1):
        namespaces.run(host, f"ip link set cable address 02:00:00:00:00:0{side}")

    def cable(works):
        for host, other in zip(hosts, (2, 1), strict=True):
            hardware = f"02:00:00:00:00:0{other if works else 9}"
            namespaces.run(host, f"ip neigh replace 10.77.0.{other} dev cable lladdr {hardware}")

    return hosts, cable
