"""What bounds a reader's work on a fleet peer: priority, memory, and revocation."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from issuing import issued
from support import TASKS, cli, is_running, one_line_error, started, wait_until

import p2pmr
from p2pmr.queries.trust import bundles

pytestmark = pytest.mark.slow

LOWER = min(19, os.nice(0) + 10)


def priorities(pid):
    children = psutil.Process(pid).children(recursive=True)
    return {child.nice() for child in children if "p2pmr.queries.execution.task_process" in child.cmdline()}


def test_built_in_tasks_run_at_lower_priority_and_fail_past_the_memory_limit(fleet, tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "small").write_text("a b a\n")
    (data / "large").write_text("".join(f"word{n}\n" for n in range(3_000_000)))
    peer = fleet.start("a", "--data-dir", data, "--tasks", TASKS, "--allow-exec", "--reader-memory", "150MiB")
    with p2pmr.Client(peer.address) as client:
        assert client.run("names").value == ["a"]
        assert priorities(peer.process.pid) == {os.nice(0)}
        assert client.run("exec", ["nice"]).value[0]["stdout"] == f"{os.nice(0)}\n"
        assert client.run("wordcount", ["small"]).value == {"a": 2, "b": 1}
        assert priorities(peer.process.pid) == {os.nice(0), LOWER}

        why = client.run("wordcount", ["large"], partial=True).failed["a"]
        assert "memory limit of 150 MiB" in why and "--reader-memory" in why
        with ThreadPoolExecutor(12) as threads:  # they wait for each other, and none fails
            asked = {"pattern": "1$", "paths": ["large"], "count": True}
            assert list(threads.map(lambda _: client.run("grep", asked).failed, range(12))) == [{}] * 12


def test_a_local_pool_has_neither(client, tmp_path):
    (tmp_path / "small").write_text("a b a\n")
    assert client.run("wordcount", [str(tmp_path / "small")]).value == {"a": 2, "b": 1}
    assert {child.nice() for child in psutil.Process().children(recursive=True)} == {os.nice(0)}


@pytest.mark.parametrize("size", ["512", "lots"])
def test_a_bad_limit_is_refused(home, size):
    assert "--reader-memory must be" in one_line_error("peer", "--reader-memory", size)


def test_revoking_a_reader_ends_its_maps_on_every_peer_also_with_the_entry_peer_gone(fleet, tmp_path):
    a = fleet.start("a", "--tasks", TASKS)
    b, _ = (fleet.start(name, "--tasks", TASKS, "--join", a.address) for name in "bc")
    (bundle := tmp_path / "rd.toml").write_text(bundles.text_of(issued("reader", "rd")))
    (held := tmp_path / "held").mkdir()
    (other := tmp_path / "other").mkdir()
    with (
        p2pmr.Client(a.address, bundle=bundle) as reader,
        p2pmr.Client(b.address) as operator,
        ThreadPoolExecutor(2) as threads,
    ):
        wait_until(lambda: reader.run("count").value == operator.run("count").value == 3)
        threads.submit(reader.run, "hold", {"folder": str(held)}, on="b,c", timeout=600)
        going_on = threads.submit(operator.run, "hold", {"folder": str(other)}, on="b,c")
        wait_until(lambda: len(started(held)) == len(started(other)) == 2)
        a.process.kill()
        cli("credentials", "revoke", "rd", "--peer", b.address, status=1)
        wait_until(lambda: not any(is_running(int(pid)) for (pid,) in started(held).values()))
        other.with_suffix(".go").touch()
        assert sorted(going_on.result().value) == ["b", "c"]
