import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from rpc_calls import code_of, connect
from support import one_line_error

import p2pmr
from p2pmr import BadInput
from p2pmr.common import names
from p2pmr.queries.net import mapreduce_pb2 as wire
from p2pmr.queries.net import mapreduce_pb2_grpc as stubs
from p2pmr.queries.node import targets
from p2pmr.queries.node.table import Member
from p2pmr.queries.trust import credentials

TAGS = {
    "web08": {"role": "web", "zone": "a"},
    "web09": {"role": "web", "zone": "b"},
    "web10": {"role": "web", "zone": "new york"},
    "db1": {"role": "db", "zone": "a"},
    "not": {},
}
POOL = [Member(name, "h:1", 1, tags=tuple(tags.items())) for name, tags in TAGS.items()]


@pytest.mark.parametrize(
    ("text", "chosen", "unknown"),
    [
        ("web[08-09], db1,", "web08 web09 db1", ""),
        ("web[09-11]", "web09 web10", "web11"),
        ("web0? or d*", "web08 web09 db1", ""),
        ("role=web and zone=a", "web08", ""),
        ("role=db or role=web and zone=b", "web09 db1", ""),
        ("(role=db or role=web) and zone=a", "web08 db1", ""),
        ("web08,db1 and role=db", "db1", ""),
        ("not web08,web09", "web10 db1 not", ""),
        ("not role=*", "not", ""),
        ("not not db1", "db1", ""),
        ("zone='new york','not'", "web10 not", ""),
        ("web[07-09] and zone=a", "web08", "web07"),
        ("web[07-09] and not zone=a", "web09", "web07"),
        ("web[07-09] and not web07", "web08 web09", ""),
        ("role=web and not web[01-08]", "web09 web10", ""),
        ("role=wbe", "", ""),
        ("zone=a,zone=b,'not'", "web08 web09 db1 not", ""),
        ("(role=db and zone=a),(role=web and zone=b)", "web09 db1", ""),
        ("db1 and not role=canary", "db1", ""),
        ("db1 and not drained=yes and not role=canary", "db1", ""),
    ],
)
def test_selection(text, chosen, unknown):
    selection = targets.select(text, POOL)
    assert ([member.name for member in selection.members], selection.unknown) == (
        chosen.split(),
        unknown.split(),
    )


@pytest.mark.parametrize(
    "text",
    [
        *["web[1-", "web[a]", "web[5-1]", "web]", "n[1-999999999999]", "n[1-999][1-999]"],
        *["db1 web08", "db1 and", "and db1", "(db1", "db1)", "()", "not", "'db1", "db1,,web08", "(" * 500],
        *["not dbb*", "web* and not (web08,wbe1?)", "not wbe[0-1]*"],
        *["not dbb1", "not web[8-10]", "not rol=db", "not role=DB", "role!=db", "not role==db"],
        "a" * 3000 + "[1-99999]",
    ],
)
def test_bad_targets(text):
    with pytest.raises(BadInput, match="target"):
        targets.select(text, POOL)


@pytest.mark.parametrize(
    "text",
    [
        *[
            "web*,!web08",
            "web*,!web0*",
            "web*:!web08",
            "web08,web09!web09",
            "web[08-10]!web09",
            "web*,\\!web08",
        ],
        *["web[08-10],-web09", "web* -web09", "web*,^web09", "web*&db1", "web*:&role=web", "web*,@spared"],
        *[
            "web*;web08",
            "web*,~web08",
            "web*,/08/",
            "web*,'!web08'",
            "web*,\u2013web08",
            "web*,''",
            "web[!8]",
        ],
        *["web* NOT web08", "NOT web08", "web* AND NOT web08", "web*,not web08", "web* and !web08"],
        *[
            "web*,!zone=a",
            "web*,-zone=a",
            "web*,zone!=a",
            "not role==db",
            "web*,zone=!a",
            "web*,zone=a:!web08",
        ],
        *[
            'not role=~"d.*"',
            "role!~db",
            "not zone=[a-b]",
            "not role=db|web",
            "role notin (db)",
            "not rol*=db",
        ],
    ],
)
def test_other_tools_ways_to_leave_out_are_refused_with_ours(text):
    with pytest.raises(BadInput, match="write `and not`"):
        targets.select(text, POOL)


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("role=web,zone=a", "zone=a"),
        ("not role=web, db1, zone=a", "zone=a"),
        ("db1 or (role=web,role=web,'zone'=x)", "'zone'=x"),
        ("role=web,zone", "zone=*"),
    ],
)
def test_a_comma_between_different_tags_is_refused_with_both_spellings(text, other):
    with pytest.raises(BadInput) as refusal:
        targets.select(text, POOL)
    assert f"`role=web and {other}`" in str(refusal.value) and f"`role=web or {other}`" in str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[
            (f"role={value}", "role=web")
            for value in ("wbe", "wab", "we", "webb", "webservers", "wbe*", "Web")
        ],
        *[(f"role={value}", "role=db") for value in ("bd", "dv", "dbs", "database", "mydb", "")],
        *[("rloe=wbe", "role=web"), ("zone='new yrok'", "zone=new york"), ("zone=newyork", "zone=new york")],
    ],
)
def test_a_misspelt_tag_after_not_is_refused(typed, meant):
    with pytest.raises(BadInput, match=f"did you mean {meant}"):
        targets.select(f"* and not {typed}", POOL)


@pytest.mark.parametrize("typed", ["zone=c", "zone=A", "zone=eu-*", "role=x?", "Zone=c"])
def test_a_wrong_single_letter_or_a_wildcard_that_matches_no_value_is_refused_after_not(typed):
    with pytest.raises(BadInput, match="no peer has"):
        targets.select(f"* and not {typed}", POOL)


@pytest.mark.parametrize(("real", "typed"), [("0", "1"), ("n", "y"), ("no", "on"), ("false", "true")])
def test_a_flag_that_no_peer_has_set_may_be_left_out(real, typed):
    pool = [replace(member, tags=(("drained", real),)) for member in POOL]
    assert targets.select(f"not drained={typed} and not spare=*", pool).members == pool


def test_any_name_or_tag_that_a_peer_has_stays_a_target():
    odd = ["a:b", "a/b", "me@host", "_x", "n\u00e9", "NOT", "a-", "host+1", "-odd"]
    pool = [Member(name, "h:1", 1, tags=(("note", "a&b!"), ("drained", "no"))) for name in odd]
    for text in (",".join(odd), "note=a&b!", "note=a&*", "not drained=yes", "not note='x|y'"):
        assert targets.select(text, pool).members == pool
    assert [member.name for member in targets.select("host+*", pool).members] == ["host+1"]


def test_a_stored_install_record_keeps_the_target_that_it_was_signed_with():
    assert targets.includes("role=db,zone=b,!web09", POOL[1])


@pytest.mark.parametrize(
    "text",
    [
        "n[1-99999]*",
        "n[1-80000]," + ",".join(f"*{n}" for n in range(15_000)),
        "n[1-80000]" + " and not db1" * 10_000,
        "n[1-80000]" + " or role=web" * 10_000,
        "role=" + "*a" * 1_000_000,
    ],
    ids=range(5),
)
def test_a_target_that_would_hold_up_the_peer_is_refused(text):
    with pytest.raises(BadInput, match="too many wildcards or terms"):
        targets.select(text, POOL)


@given(st.lists(st.sampled_from([*"()[],*='\" -1", "db1", " and ", " or ", "not ", "role"]), max_size=8))
def test_any_text_is_a_selection_or_a_clean_error(pieces):
    try:
        assert set(targets.select("".join(pieces), POOL).members) <= set(POOL)
    except BadInput as error:
        assert "target" in str(error)


def test_folding():
    given = ["web10", "web09", "web08", "web12", "db1", "p9", "p10", "r1n2.x", "r1n1.x", "plain"]
    assert names.as_target(given) == "db1,p[9-10],plain,r1n[1-2].x,web[08-10,12]"


@pytest.mark.slow
@given(
    st.sets(
        st.from_regex(r"(n|a1b|or)[0-9]{0,3}(\.x)?|9{17,20}|0*[0-9]", fullmatch=True), min_size=1, max_size=40
    )
)
def test_folded_names_expand_to_exactly_the_same(wanted):
    assert set(targets.select(names.as_target(wanted), []).unknown) == wanted


def test_no_way_of_calling_runs_a_target_with_a_mistake(pool, tmp_path):
    address, touch = pool.addresses[0], ["touch", str(tmp_path / "ran")]
    assert "`and not`" in one_line_error("exec", "--peer", address, "--on", "p*,!p1", "--", *touch)
    assert "given twice" in one_line_error("sign", "--on", "not p1", "--on", "p*", "exec")
    with p2pmr.Client(address) as client, pytest.raises(BadInput, match="`and not`"):
        client.run("exec", touch, on=["p*", "-p1"])
    with connect(address, *credentials.load("client")) as channel:
        request = wire.StartRequest(task_name="count", on="p0,p1!p1")
        assert code_of(stubs.MapReduceStub(channel).Start, request) == "INVALID_ARGUMENT"
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        *["role=web and not name=web08", "not host=web08", "not Hostname=web0*", "not machine=db1"],
        *["db1,name=web08", "not host=web08.example.org"],
    ],
)
def test_a_name_written_as_a_tag_is_refused(text):
    with pytest.raises(BadInput, match="write a name alone"):
        targets.select(text, POOL)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("role=web,role=bd", "role=db"),
        ("web* or rloe=db", "role=db"),
        ("web*,bd*", "db1"),
        ("db1,WEB*", "web08"),
    ],
)
def test_a_near_miss_is_refused_when_other_terms_would_hide_it(text, meant):
    with pytest.raises(BadInput, match=f"did you mean.* {meant}"):
        targets.select(text, POOL)


def test_peers_that_may_not_exist_can_be_asked_for_and_spared():
    text = "(db*,canary* or role=canary) and not drained=yes"
    assert [member.name for member in targets.select(text, POOL).members] == ["db1"]


@pytest.mark.parametrize("value", ["a", "db", "web", "prod", "eu-1", "us-east-1a", "10"])
def test_every_slip_of_one_letter_in_a_tag_s_value_is_refused_after_not(value):
    slips = {value.upper(), value.title(), f"{value}x*"}
    for at in range(len(value)):
        head, letter, tail = value[:at], value[at], value[at + 1 :]
        slips |= {
            head + tail,
            f"{head}x{tail}",
            f"{head}x{letter}{tail}",
            head + tail[:1] + letter + tail[1:],
        }
    for slip in slips - {value}:
        with pytest.raises(BadInput, match=f"did you mean key={value}"):
            targets.select(f"not key={slip}", [Member("p", "h:1", 1, tags=(("key", value),))])
