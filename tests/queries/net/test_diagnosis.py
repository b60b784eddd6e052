"""Why a call failed is found out, and is not read from gRPC's words."""

import asyncio
import socket

import pytest
from support import cli, one_line_error, wait_until

import p2pmr


def errors_of(address, **options):
    """What the blocking and the asyncio client raise."""

    async def ask():
        async with p2pmr.AsyncClient(address, **options) as client:
            await client.run("count")

    with pytest.raises(p2pmr.Error) as blocking, p2pmr.Client(address, **options) as client:
        client.run("count")
    with pytest.raises(p2pmr.Error) as awaited:
        asyncio.run(ask())
    assert type(blocking.value) is type(awaited.value) and str(blocking.value) == str(awaited.value)
    return blocking.value


@pytest.mark.parametrize("name", ["ssl-tls-certificate", "refused", "timeout"])
def test_words_in_a_host_s_name_decide_nothing(home, namespaces, tmp_path, name):
    cli("credentials", "init")
    (hosts := tmp_path / "hosts").write_text(f"127.0.0.1 {name}.dns.test\n")
    (resolver := tmp_path / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    mounts = f'mount --bind {hosts} /etc/hosts && mount --bind {resolver} /etc/resolv.conf && exec "$@"'
    prefix = (*namespaces.add("host"), "sh", "-c", mounts, "sh")
    for host, cause in (
        (f"{name}.test", "the name does not resolve"),
        (f"{name}.dns.test", "connection refused"),
    ):
        line = one_line_error("run", "--peer", f"{host}:7470", "count", status=3, prefix=prefix)
        assert f"cannot reach a peer at {host}:7470: {cause}" in line


def test_each_cause_has_its_error(fleet, home, tmp_path):
    cli("credentials", "init")
    other = fleet.start("other", env={"P2PMR_HOME": str(tmp_path / "other")})
    insecure, own = fleet.start("insecure", "--insecure"), fleet.start("own")
    cli("credentials", "issue", "old", "--role", "reader", "--days", "1e-9", "--out", tmp_path / "old.toml")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, options, kind, cause in (
            ("{}:{}".format(*closed.getsockname()), {}, p2pmr.Unreachable, "connection refused"),
            (other.address, {}, p2pmr.Refused, "another authority"),
            (insecure.address, {}, p2pmr.Refused, "--insecure"),
            (own.address, {"bundle": tmp_path / "old.toml"}, p2pmr.Refused, "expired"),
        ):
            error = errors_of(address, **options)
            assert type(error) is kind and cause in str(error)
    joiner = fleet.spawn("joiner", "--join", other.address)
    wait_until(lambda: joiner.said("cannot join through .* another authority"))
