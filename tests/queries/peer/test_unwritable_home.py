"""A peer that cannot store what it is told obeys, is reported as failed, and stores it when it can."""

import pytest
from issuing import issued
from support import cli, wait_until

import p2pmr
from p2pmr.queries.trust import bundles

TASK = """
import p2pmr
class One(p2pmr.Task):
    name = "one"
    def map(self, ctx): return 1
    def reduce(self, ctx, acc, value): return acc + value
"""


def test_revocations_renewals_tasks_and_the_journal_wait_for_room(host, tmp_path):
    (tmp_path / "b").mkdir()
    blocked = [tmp_path / "b" / name for name in ("revoked", "renewed", "installed", "journals", "audit")]
    for path in blocked:
        path.touch()  # no folder can be made there
    a = host("a", "--allow-exec")
    b = host("b", "--allow-exec", "--join", a.address)
    (bundle := tmp_path / "rd.toml").write_text(bundles.text_of(issued("reader", "rd")))
    (tmp_path / "one.py").write_text(TASK)

    for command, what in (
        (("credentials", "revoke", "rd"), "the list of revocations"),
        (("credentials", "renew"), "its renewed certificate"),
        (("task", "install", tmp_path / "one.py"), "its installed tasks"),
    ):
        said = cli(*command, "--peer", a.address, status=1).stderr
        assert f"b failed: it could not store {what}" in said and "1 of 2 peers" in said

    def is_obeyed(peer):
        with p2pmr.Client(peer.address) as client:
            assert client.run("one", on="b").value == 1
        with (
            p2pmr.Client(peer.address, bundle=bundle) as client,
            pytest.raises(p2pmr.Refused, match="revoked"),
        ):
            client.run("count")

    is_obeyed(b)
    assert cli("exec", "--peer", b.address, "--on", "b", "echo", "hi").stdout.endswith("hi\n")
    for path in blocked:
        path.unlink()
    wait_until(lambda: all(list(path.glob("[!.]*")) for path in blocked[:4]))
    assert len(b.log.read_text().split("using a new certificate")) == 2
    for peer in (a, b):
        peer.process.kill()
        peer.process.wait()
    (tmp_path / "b/peers/b.json").unlink()
    is_obeyed(host("b", "--allow-exec"))
