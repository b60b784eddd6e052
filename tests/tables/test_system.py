import hashlib
import os
import random
import shutil
import socket
import sqlite3
import struct
import subprocess
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise

import psutil
import pyarrow as pa
import pytest

from p2pmr.files.access import Access
from p2pmr.files.reader import Reader
from p2pmr.tables.account import Account
from p2pmr.tables.registry import format_of
from p2pmr.tables.scan import describe, scan
from p2pmr.tables.source import Source
from p2pmr.tables.system import files, host, packages
from p2pmr.tables.system.table import Peer
from p2pmr.tables.system.versions import version_key

ME = Peer("p2", "here:1", {"role": "web"}, {}, is_column=True)


@pytest.fixture
def reader(tmp_path):
    return Reader(Access(roots=(os.fsencode(tmp_path),)))


def rows(reader, table, *paths, names=None, peer=ME):
    source = Source(format=table, paths=paths)
    schema = pa.schema(field for field in describe(reader, source) if names is None or field.name in names)
    return pa.Table.from_batches(scan(reader, source, schema, Account(), peer=peer), schema).to_pylist()


def test_peers_has_the_peer_and_its_facts(reader):
    (row,) = rows(reader, "peers")
    assert (row["name"], row["tags"], row["kernel"]) == ("p2", [("role", "web")], os.uname().release)
    assert None not in row.values()
    assert rows(reader, "peers", names=[]) == [{}]


def test_a_process_shows_nothing_of_its_command_line(reader, tmp_path):
    program = shutil.copy(shutil.which("sh"), tmp_path / "a-name-of-15-ch")
    command = ["a-name-of-15-ch-secret", "-c", "read secret"]
    with subprocess.Popen(command, executable=program, stdin=subprocess.PIPE, env={"A": "secret"}) as child:
        (row,) = (row for row in rows(reader, "processes") if row["pid"] == child.pid)
    assert (row["name"], row["ppid"], row["threads"]) == ("a-name-of-15-ch", os.getpid(), 1)
    assert "secret" not in str(row)


def test_hidden_processes_fail_the_peer(reader, monkeypatch):
    seen = host._process
    monkeypatch.setattr(host, "_process", lambda pid: None if pid == 1 else seen(pid))
    assert os.getpid() in [row["pid"] for row in rows(reader, "processes")]
    assert "may not see other users' processes" in reader.unreadable[0]


def test_ports_lists_those_that_listen(reader):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        with socket.create_connection(tcp.getsockname()) as client:
            ports = [each.getsockname()[1] for each in (tcp, udp, client)]
            own = [row for row in rows(reader, "ports") if row["pid"] == os.getpid() and row["port"] in ports]
    assert [(row["protocol"], row["port"]) for row in own] == [("tcp", ports[0]), ("udp", ports[1])]
    assert {(row["address"], row["user"]) for row in own} == {("127.0.0.1", psutil.Process().username())}


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_an_ipv6_socket_on_an_ipv4_address_shows_that_address(reader):
    with socket.create_server(("::ffff:127.0.0.1", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server:
        found = [row["address"] for row in rows(reader, "ports") if row["port"] == server.getsockname()[1]]
    assert found == ["127.0.0.1"]


def test_a_disk_has_a_row_for_each_mount_only_if_the_mount_is_asked_for(reader, monkeypatch):
    view, mount, status = next(host._mounts())
    monkeypatch.setattr(host, "_mounts", lambda: [(view, mount._replace(mountpoint=m), status) for m in "ab"])
    assert len(rows(reader, "disks", names=["size"])) == 1
    assert rows(reader, "disks", names=["mount"]) == [{"mount": "a"}, {"mount": "b"}]


def test_disks_counts_each_disk_once(reader):
    found = rows(reader, "disks")
    assert next(row["size"] for row in found if row["mount"] == "/") == shutil.disk_usage("/").total
    devices = [os.stat(row["mount"]).st_dev for row in found if row["size"] and not row["duplicate"]]
    assert sorted(devices) == sorted({os.stat(row["mount"]).st_dev for row in found if row["size"]})


@pytest.mark.parametrize("table", ["peers", "processes", "disks"])
def test_a_second_peer_of_a_host_marks_its_rows(reader, table):
    second = ME._replace(first_to_see=dict.fromkeys(format_of(Source(format=table)).views(), "p1"))
    assert {row["duplicate"] for row in rows(reader, table, peer=second)} == {True}
    assert not any("NOT duplicate" in note for note in reader.notes)
    rows(reader, table, names=["memory", "size"], peer=second)
    assert any("also those of p1" in note for note in reader.notes)


def test_files_has_a_digest_only_if_asked(reader, tmp_path, monkeypatch):
    (tmp_path / "etc").mkdir()
    (path := tmp_path / "etc" / "a.gz").write_bytes(content := b"\0\0\0\0no end")
    path.chmod(0o640)
    os.utime(path, (0, 86_400))
    (tmp_path / "etc" / "out").symlink_to("/etc/passwd")
    assert rows(reader, "files", "etc") == [
        {"path": "etc/a.gz", "size": 10, "mode": "0640", "owner": path.owner(), "group_name": path.group()}
        | {"modified": datetime(1970, 1, 2, tzinfo=UTC), "sha256": hashlib.sha256(content).hexdigest()}
    ]
    assert reader.notes == [f"Left out {tmp_path}/etc/out: outside this peer's --data-dir."]
    monkeypatch.delattr(files, "_digest")
    assert rows(reader, "files", "etc", names=["size"]) == [{"size": 10}]


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="needs dpkg")
def test_packages_are_those_that_dpkg_lists(reader):
    form = "${db:Status-Status} ${Package} ${Version} ${Architecture}\n"
    listed = map(str.split, subprocess.check_output(["dpkg-query", "-Wf", form], text=True).splitlines())
    found = [[r["name"], r["version"], r["arch"]] for r in rows(reader, "packages") if r["manager"] == "dpkg"]
    assert sorted(found) == sorted(
        rest for state, *rest in listed if state not in ("config-files", "not-installed")
    )


def test_the_database_of_each_manager(reader, tmp_path, monkeypatch):
    monkeypatch.setattr(packages, "ROOT", tmp_path)
    assert rows(reader, "packages") == []
    assert "no packages" in reader.unreadable.pop()
    for path, text in {
        "var/lib/dpkg/status": "Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n\n"
        "Package: a\nStatus: hold ok installed\nVersion: 1:2-3\nDescription: x\n Version: 9\n",
        "lib/apk/db/installed": "C:Q1\nP:b\nV:1.2-r0\nA:x86_64\nF:bin\n\n",
        "var/lib/pacman/local/c-1-1/desc": "%NAME%\nc\n\n%VERSION%\n1-1\n\n%ARCH%\nany\n\n",
        "var/lib/rpm/rpmdb.sqlite": "",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True)
        (tmp_path / path).write_text(text)
    index = [1003, 4, 0, 1, 1000, 6, 4, 1, 1001, 6, 6, 1, 1002, 6, 10, 1]
    with closing(sqlite3.connect(tmp_path / path)) as database, database:
        header = struct.pack(">19i", 4, 16, *index, 2) + b"d\x003.0\x001.el9\0"
        database.execute("CREATE TABLE Packages AS SELECT ? AS blob", [header])
    assert [tuple(row.values())[:4] for row in rows(reader, "packages")] == [
        ("a", "1:2-3", None, "dpkg"),
        ("d", "2:3.0-1.el9", None, "rpm"),
        ("b", "1.2-r0", "x86_64", "apk"),
        ("c", "1-1", "any", "pacman"),
    ]
    (tmp_path / path).write_text("damaged" * 99)
    assert len(rows(reader, "packages")) == 3
    assert "rpm's packages are missing" in reader.unreadable[0]


@pytest.mark.skipif(not shutil.which("dpkg"), reason="needs dpkg")
def test_version_keys_sort_as_dpkg_compares():
    choose = random.Random(1).choice
    parts = ["", "", "0", "1", "10", "09", ".", "~", "+", "a", "Z"]
    versions = [
        choose(["", "", "0:", "1:"])
        + f"1{choose(parts)}{choose(parts)}"
        + choose(["", "-0", "-1", "-1~a", "-~"])
        for _ in range(200)
    ]
    for a, b in pairwise(sorted(versions, key=version_key)):
        relation = "eq" if version_key(a) == version_key(b) else "lt"
        assert subprocess.call(["dpkg", "--compare-versions", a, relation, b]) == 0, (a, relation, b)


@pytest.mark.parametrize(
    ("manager", "ascending"),
    [
        ("rpm", "1.0~rc1 1.0 1.0-1.el9 1.0-1.el9_2 1.0-10 1.0^git1 1.0a 1.0.1 1.9 1.10 1:0.1"),
        ("pacman", "1.0a 1.0rc1 1.0 1.0-2 1.0.a 1.0.1 1.9 1.10 1:0.1"),
        ("apk", "1.0_alpha 1.0_rc2 1.0 1.0-r2 1.0-r10 1.0_git1 1.0_p1 1.0a 1.0.1 1.9 1.10"),
    ],
)
def test_the_order_of_other_managers(manager, ascending):
    assert all(version_key(a, manager) < version_key(b, manager) for a, b in pairwise(ascending.split()))
