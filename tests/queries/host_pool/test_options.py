import pytest
from support import one_line_error

from p2pmr.common import home as home_folder
from p2pmr.errors import BadInput, Error
from p2pmr.queries.host_pool import host_lists, launchers, record, starting
from p2pmr.queries.host_pool.messages import Opened


def test_lists_of_hosts_give_each_peer_its_name():
    assert host_lists.by_name(["web[08-10],r[1,3]n[1-2]", "al@db:2222 ssh://10.0.0.7\nweb09 fd00::1"]) == {
        **{name: name for name in ("web08", "web09", "web10", "r1n1", "r1n2", "r3n1", "r3n2")},
        "db-2222": "al@db:2222",
        "10.0.0.7": "10.0.0.7",
        "fd00::1": "fd00::1",
    }


def test_steps_and_exclusions_are_read_as_by_clush():
    assert list(host_lists.by_name(["n[08-12/2,20],m[1-3]!n10!m[2-3],m3"])) == [
        "n08",
        "n12",
        "n20",
        "m1",
        "m3",
    ]


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("-oProxyCommand=x", "bad host"),
        ("web*", "bad host"),
        ("web[3-1]", "expected ranges"),
        ("@web", "nodeset -f @web"),
        ("!web1,web[1-2]", "named before it"),
        ("al@db,bo@db", "both be named db"),
        ("n[1-1001]", "at most 1,000"),
        (" ,", "empty"),
    ],
)
def test_a_bad_list_of_hosts_is_refused(text, complaint):
    with pytest.raises(BadInput, match=complaint):
        host_lists.by_name([text])


def test_a_network_chooses_among_a_hosts_addresses():
    opened = Opened("python", ["10.0.0.1", "10.1.0.1", "10.2.0.1"], "10.1.0.1", "", "")
    assert starting.candidates(opened, "") == ["10.1.0.1", "10.0.0.1", "10.2.0.1"]
    assert starting.candidates(opened, "10.2.0.0/16") == ["10.2.0.1"]
    with pytest.raises(Error, match=r"no address in 10\.3\.0\.0/16"):
        starting.candidates(opened, "10.3.0.0/16")


def test_only_a_connection_that_was_dropped_before_the_login_is_tried_again():
    host = record.Host("a", "a", ("ssh",))
    dropped = [
        "kex_exchange_identification: read: Connection reset by peer",
        "Connection reset by 10.0.0.1 port 22",
    ]
    assert launchers.was_turned_away(launchers.why_ended(host, dropped, 255))
    assert not launchers.was_turned_away(launchers.why_ended(host, ["Connection closed by 10.0.0.1"], 255))


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ((), "give N"),
        (("2", "--ssh", "a"), "--ssh is for a pool on hosts"),
        (("--slurm",), "inside an allocation"),
        (("--ssh", "a", "--install", "p2pmr.tar.gz"), "not named like a wheel"),
        (("--ssh", "a", "--tag", "a b=c"), "bad tag"),
    ],
)
def test_bad_options_are_refused_before_any_host_is_called(home, monkeypatch, words, complaint):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    assert complaint in one_line_error("pool", "up", *words)


def test_a_record_of_a_later_format_is_refused(home):
    home_folder.write_record(record.path_for(""), record.FORMAT + 1, {})
    with pytest.raises(BadInput, match="upgrade p2pmr"):
        record.current()
