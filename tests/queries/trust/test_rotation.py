"""Replacing and retiring the keys of peers, callers and the authority, while queries go on."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from issuing import YEAR, issued
from support import TASKS, cli, started, statuses, wait_until

import p2pmr
from p2pmr.errors import Error, Refused
from p2pmr.queries.trust import bundles, keys
from p2pmr.queries.trust.issuing import Issuer
from p2pmr.queries.trust.keyring import Keyring
from p2pmr.queries.trust.roles import Identity

pytestmark = pytest.mark.slow


@pytest.fixture
def site(fleet, tmp_path):
    """A registrar, a named peer, an invited one, and one that runs on the authority's own home."""
    peers = {}

    def issue(role, name, file=None, **more):
        (draft := tmp_path / "draft").write_text(bundles.text_of(issued(role, name, **more)))
        return draft.replace(tmp_path / f"{file or name}.toml")

    def start(name, bundle=None):
        options = ["--tasks", TASKS, *(("--join", peers["gate"].address) if peers else ())]
        options += ["--bundle", bundle] if bundle else []
        home = {"P2PMR_HOME": str(tmp_path / name)} if bundle else {}
        peers[name] = fleet.start(name, *options, "--tag", "zone=a", env=home)

    def admin(*words, status=0):
        return cli("credentials", *words, "--peer", peers["gate"].address, status=status)

    def names(bundle=None, entry="gate"):
        with p2pmr.Client(peers[entry].address, bundle=bundle) as client:
            return sorted(client.run("names").value)

    def await_all():
        for peer in peers.values():
            with p2pmr.Client(peer.address) as client:
                wait_until(lambda: [*statuses(client).values()] == ["alive"] * len(peers))

    start("gate", issue("registrar", "gate"))
    start("db", issue("peer", "db"))
    start("grid1", issue("invitation", "grid"))
    start("own")
    await_all()
    return SimpleNamespace(
        peers=peers, issue=issue, start=start, admin=admin, names=names, await_all=await_all
    )


@contextlib.contextmanager
def asking(site, bundle):
    """Queries through each peer in turn, on new connections, and fails if any answer is not whole."""
    done, everyone = threading.Event(), sorted(site.peers)

    def ask():
        rounds = 0
        while not done.wait(0.05):
            assert [site.names(bundle, entry) for entry in everyone] == [everyone] * len(everyone)
            rounds += 1
        return rounds

    with ThreadPoolExecutor() as threads:
        rounds = threads.submit(ask)
        try:
            yield
        finally:
            done.set()
        assert rounds.result() > 0


@contextlib.contextmanager
def holding(site, bundle, folder):
    """Keeps one query running on all peers, which must end whole, with no map run twice."""
    folder.mkdir()
    with p2pmr.Client(site.peers["db"].address, bundle=bundle) as client, ThreadPoolExecutor() as threads:
        running = threads.submit(client.run, "hold", {"folder": str(folder)}, timeout=170)
        try:
            wait_until(lambda: len(started(folder)) == len(site.peers))
            yield
        finally:
            folder.with_suffix(".go").touch()
        assert sorted(running.result().value) == sorted(site.peers)
        assert all(len(processes) == 1 for processes in started(folder).values())


def test_the_keys_of_peers_and_of_a_reader_are_replaced_with_no_outage(site, tmp_path):
    old_ann = site.issue("reader", "ann", "old-ann")
    watcher = site.issue("reader", "watcher")
    with asking(site, watcher), holding(site, watcher, tmp_path / "held"):
        assert "4 of 4 peers" in site.admin("rotate").stderr
        assert site.names(tmp_path / "db.toml")  # this home knows only the key in the file
        new_ann = site.issue("reader", "ann")
        assert site.names(old_ann)
        assert "ann: this reader last called with an old key" in site.admin("retire", status=1).stderr
        assert site.names(new_ann)
        retired = site.admin("retire").stdout
        assert all(name in retired for name in ("ann", "db", "gate", "grid-"))
        assert site.names(new_ann)
        for old in (old_ann, tmp_path / "db.toml", tmp_path / "gate.toml"):
            with pytest.raises(Refused, match="is retired"):
                site.names(old)
    site.peers["db"].process.terminate()
    site.peers["db"].process.wait()
    site.issue("peer", "db", "later-db")
    assert "the peer db did not answer" in site.admin("retire", "db", status=1).stderr
    site.start("db", tmp_path / "db.toml")  # its home has the key that it made
    site.start("grid2", tmp_path / "grid.toml")  # the registrar signs with its new key
    site.await_all()
    assert "the peer db has an old key" in site.admin("retire", "db", status=1).stderr


def test_the_authority_s_key_is_replaced_with_no_outage(site, tmp_path):
    old_ann, old_authority = site.issue("reader", "ann", "old-ann"), Issuer()
    with asking(site, None):
        assert "4 of 4 peers" in site.admin("rotate", "--authority").stderr
        assert site.names(old_ann)
        said = site.admin("retire", status=1).stderr
        assert "ann: its bundle is from the authority's old key" in said and "grid: its bundle" in said
        new_ann, new_grid = site.issue("reader", "ann"), site.issue("invitation", "grid", "new-grid")
        assert site.names(new_ann)
        assert "the authority" in site.admin("retire").stdout
        assert site.names(new_ann)
        forged = tmp_path / "forged.toml"
        forged.write_text(bundles.text_of(old_authority.bundle(Identity("operator", "eve"), YEAR, {})))
        for old in (old_ann, forged):
            with pytest.raises(Error):
                site.names(old)
    site.peers["db"].process.terminate()
    site.peers["db"].process.wait()
    site.start("db", tmp_path / "db.toml")
    site.start("grid2", new_grid)
    site.await_all()
    assert site.names(new_ann, "grid2") == sorted(site.peers)
    site.admin("revoke", "ann")
    with pytest.raises(Refused, match="is revoked"):
        site.names(new_ann, "db")


def test_a_running_peer_is_given_tags_and_confined_but_not_on_its_own_word(site, tmp_path):
    ann = site.issue("reader", "ann", scope="zone=a")
    said = site.admin("rotate", "--on", "zone=a", "--tag", "zone=a", status=1).stderr
    assert "its certificate is that of db, which the target does not select" in said
    assert "cannot be confined" in site.admin("rotate", "--on", "gate", "--confined", status=1).stderr
    with asking(site, None):
        site.admin("rotate", "--on", "db", "--tag", "zone=a", "--confined")
    with pytest.raises(Refused, match="is retired"):
        site.names(tmp_path / "db.toml")
    assert site.names(ann, "db") == ["db"]
    assert [holder.claims.confined for holder in Issuer().issued() if holder.identity.name == "db"] == [True]


def test_a_new_key_needs_the_old_key_s_signature_and_the_authority_s(home):
    keyring, other = Keyring(issued("peer", "db").credentials), Keyring(issued("peer", "web").credentials)
    issuer, (public, proof) = Issuer(), other.next_key(other.credentials)
    with pytest.raises(Refused, match="did not sign for the new one"):
        issuer.rotation(keyring.holder, public, proof, keyring.holder.claims, 0)
    public, _ = keyring.next_key(keyring.credentials)
    as_another = issuer.certify("web", keys.public(public), {})
    with pytest.raises(Refused, match="not the authority's certificate for its new key"):
        keyring.take_new_key(keyring.credentials, as_another.certificate, issuer.authority)
