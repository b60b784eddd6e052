"""wordcount and grep against plain Python and GNU grep."""

import os
import random
import re
import subprocess
from collections import Counter
from functools import reduce
from itertools import permutations
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pool_readers import pool_reader

from p2pmr import BadInput, PeerInfo, values
from p2pmr.builtin import ere, matches, words
from p2pmr.builtin.grep import Grep
from p2pmr.builtin.matching import count_matching, matching_rows
from p2pmr.builtin.wordcount import WordCount
from p2pmr.files import Access


def context(args, index=0, count=1, access=None, name=None):
    reader = pool_reader(access or Access(anywhere=True), index, count)
    return SimpleNamespace(map_arg=args, reader=reader, peer=PeerInfo(name or f"p{index}", "", {}))


def answers(task, contexts):
    """The answer for every order of folding."""
    mapped = [values.encode(task.map(ctx)) for ctx in contexts]

    def fold(acc, value):
        return values.encode(task.reduce(contexts[0], values.decode(acc), values.decode(value)))

    return [task.finish(contexts[0], values.decode(reduce(fold, order))) for order in permutations(mapped)]


def answer(task, args, count=3):
    first, *others = answers(task, [context(args, index, count) for index in range(count)])
    assert all(other == first for other in others)
    return first


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.binary(max_size=10) | st.sampled_from([b" ", b"\n", b"\0", b"1234567", b"\x0b", b"\x1c"])))
def test_words_are_counted_as_bytes_split_does(pieces):
    text = b"".join(pieces)
    expected = Counter(word.decode(errors="surrogateescape") for word in text.split())
    assert words.to_dict(words.total(words.count_words(text))) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "_KEYS_AT_ONCE", 2)
        assert words.to_dict(words.total(words.to_be_totalled(text.split(b" ")))) == expected


def test_a_long_sum_is_closed_in_stages_and_refused_past_its_limit():
    repeated = [batch for _ in range(200) for batch in words.count_words(b"a b a something")]
    assert words.to_dict(words.total(repeated, limit=100)) == {"a": 400, "b": 200, "something": 200}
    endless = (batch for number in range(10**9) for batch in words.count_words(b"%d" % number))
    with pytest.raises(BadInput, match="too many different words"):
        words.total(endless, limit=100)


def test_wordcount(tmp_path):
    (tmp_path / "a").write_bytes(b"\xef\xbb\xbfThe cat\tthe\r\n\n caf\xe9 the\xc2\xa0end the")
    (tmp_path / "b").write_text("cat extraordinary\n" * 200_000)
    expected = {"cat": 200_001, "extraordinary": 200_000, "the": 2, "The": 1, "caf\udce9": 1, "the\xa0end": 1}
    value = answer(WordCount(), WordCount.Args([str(tmp_path)]))
    assert value == expected
    assert list(value)[:3] == ["cat", "extraordinary", "the"]


@pytest.mark.parametrize("content", ["", " \n\n"])
def test_wordcount_of_no_words(tmp_path, content):
    (tmp_path / "a").write_text(content)
    assert answer(WordCount(), WordCount.Args([str(tmp_path)])) == {}
    assert WordCount().render({}).rows == []


def test_wordcount_counts_the_rest_beside_a_damaged_file(tmp_path):
    (tmp_path / "a").write_text("word\n" * 1_000_000)
    (tmp_path / "b.gz").write_bytes(b"\x1f\x8b\x08")
    ctx = context(WordCount.Args([str(tmp_path)]))
    assert WordCount().finish(ctx, WordCount().map(ctx)) == {"word": 1_000_000}
    [message] = ctx.reader.unreadable
    assert message.startswith(f"cannot read {tmp_path}/b.gz: damaged")


def test_wordcount_shows_the_most_frequent_words():
    table = WordCount().render({f"w{number:02}": 1 for number in range(30, 0, -1)} | {"top": 9})
    assert table.rows[:3] == [["top", 9], ["w01", 1], ["w02", 1]]
    assert table.note == "39 words, 31 different. 11 more are not shown; --json gives all."


def test_grep_counts_all_and_returns_the_first_on_any_number_of_peers(tmp_path):
    (tmp_path / "a").write_bytes(b"no\r\nhit \xff\r\n")
    (tmp_path / "b").write_text("no\n")
    (tmp_path / "c").write_text("".join(f"hit {number}\nno\n" for number in range(200_000)))
    expected = [("a", "hit \udcff")] + [("c", f"hit {number}") for number in range(3)]
    for count in (1, 3):
        value = answer(Grep(), Grep.Args("^hit .+$", [str(tmp_path)], limit=4), count)
        matches = [{"peer": "p0", "path": str(tmp_path / name), "text": text} for name, text in expected]
        assert value == {"count": 200_001, "matches": matches, "truncated": True}
    value = answer(Grep(), Grep.Args("HIT .*0000$", [str(tmp_path)], ignore_case=True))
    assert [match["text"] for match in value["matches"]] == [f"hit {n}0000" for n in range(1, 20)]
    assert not value["truncated"]
    assert answer(Grep(), Grep.Args("no", [str(tmp_path)], limit=0))["count"] == 200_002


def test_grep_bounds_the_size_of_its_matches(tmp_path, monkeypatch):
    monkeypatch.setattr(matches, "MAX_MATCH_BYTES", 5000)
    (tmp_path / "a").write_text("x\n" + "x" * 9000 + "\n" + "x\n" * 9000)
    value = answer(Grep(), Grep.Args("x", [str(tmp_path)]))
    assert [len(match["text"]) for match in value["matches"]] == [1, 9000]
    assert (value["count"], value["truncated"], value["cut_by"]) == (9002, True, "size")


def test_grep_tells_a_match_from_no_match_and_from_no_file(tmp_path):
    contexts = []
    for name, file, content in [("hit", "log", "error"), ("miss", "log", "fine"), ("none", "other", "error")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text(content)
        access = Access((bytes(tmp_path / name),))
        contexts.append(context(Grep.Args("error", ["log"]), access=access, name=name))
    for value in answers(Grep(), contexts[:2]):
        assert Grep().render(value).rows == [["hit", str(tmp_path / "hit/log"), "error"]]
    with pytest.raises(BadInput, match="log: no such file"):
        Grep().map(contexts[2])


def found(pattern, lines, **options):
    text = "".join(line + "\n" for line in lines).encode(errors="surrogateescape")
    translated = ere.translate(pattern, **options)
    rows = matching_rows(text, translated)
    assert count_matching(text, translated) == len(rows)
    return [lines[row] for row in rows]


@pytest.mark.parametrize(
    "pattern", ["a", "a*", "b?", "(a|b)c", "[a-c]{2}", r"a\.", "[+-/]", "a b", " /ab c/ "]
)
def test_plain_patterns_need_no_valid_text(pattern):
    lines = ["", "\udcffa\udcc3a a.", "é", "ac\udce2bc", "a", " b", "ab c", "x /ab c/ "]
    assert ere.translate(pattern).is_plain
    assert found(pattern, lines) == [line for line in lines if re.search(pattern, line)]


@pytest.mark.parametrize(
    ("pattern", "hits", "misses"),
    [
        ("", ["", "a"], []),
        ("^$", [""], ["a", " "]),
        ("^caf.$", ["caf\xe9", "caf\udce9"], ["caf", "caf\xe9s"]),
        ("a.*z", ["a \udcff\udce2 z"], ["a", "z"]),
        ("\udce9", ["caf\udce9"], ["caf\xe9", "\u9000"]),
        ("^a{,2}$", ["", "aa"], ["aaa", "a{,2}"]),
        ("^a+?$", ["", "aa"], ["b"]),
        ('{"a":1}', ['{"a":1}'], ["a"]),
        (r"^[\d]$", ["\\", "d"], ["1"]),
        (r"^\d+\D$", ["12a", "1\xe9"], ["12", "da", "\u0663a"]),
        ("^[]a-]$", ["]", "-"], ["b"]),
        ("a)", ["a)"], ["a"]),
        (r"^\w+$", ["na\xefve_1"], ["a b", "a\u2014b"]),
        (r"a\sb", ["a\vb", "a\u2003b"], ["a", "b"]),
        (r"\bcaf\b", ["caf", "\u201ccaf\u201d"], ["caf\xe9", "decaf"]),
        ("\\<\xe9t\xe9\\>", ["l'\xe9t\xe9"], ["\xe9t\xe9s"]),
        (r"-\<|\>x", ["-a"], ["a-", "x"]),
        (r"$^|\<-", [""], ["a", "-"]),
        ("a\nb", ["a", "b"], ["c"]),
    ],
)
def test_patterns_mean_what_they_do_to_grep(pattern, hits, misses):
    assert found(pattern, misses + hits) == hits


def test_fixed_strings_and_ignored_case():
    assert found("\xc9.[*\\", ["\xe9.[*\\", "\xe9x[*\\"], fixed=True, ignore_case=True) == ["\xe9.[*\\"]


REFUSED = (
    r"( [a \ *a a|+ ^* (?i)a \p \B (a)\1 a{2,1} a{1001} (a{99}){99} [z-a] [:alpha:] [[:x:]] [[=a=]] [a-c-e]"
)


@pytest.mark.parametrize("pattern", REFUSED.split())
def test_other_patterns_are_refused_before_anything_runs(pattern):
    with pytest.raises(BadInput, match="bad pattern"):
        Grep.Args(pattern, ["a"])


ATOMS = r"a b A é - . \. \w \W \s \S [ab] [^a] [a-c] [[:alpha:]] [^[:upper:]] [[:punct:]] (a|é) (ab|-)"
EDGES = r"^ $ \b \< \> | (^|-) (b|$)"


def gnu_grep(*arguments, lines):
    environment = {**os.environ, "LC_ALL": "C.UTF-8"}
    text = "".join(line + "\n" for line in lines)
    return subprocess.run(
        ["grep", *arguments], input=text, capture_output=True, env=environment, encoding="utf-8"
    )


@pytest.mark.slow
def test_random_patterns_agree_with_gnu_grep():
    if (
        "GNU grep)" not in gnu_grep("--version", lines=[]).stdout
        or gnu_grep("^.$", lines=["\xe9"]).returncode
    ):
        pytest.skip("needs GNU grep and a UTF-8 locale")
    rng = random.Random(1)
    atoms, edges = ATOMS.split(), EDGES.split()
    repeats = ["", "", "", "*", "+", "?", "{2}", "{,2}", "{1,}"]
    lines = ["".join(rng.choices("aabA\xe9\xc9 -._1\u2014", k=rng.randrange(6))) for _ in range(300)]
    for _ in range(300):
        pieces = range(rng.randint(1, 4))
        pattern = "".join(
            rng.choice(edges) if rng.random() < 0.3 else rng.choice(atoms) + rng.choice(repeats)
            for _ in pieces
        )
        ignore_case = rng.random() < 0.2
        expected = gnu_grep("-Ei" if ignore_case else "-E", "-e", pattern, lines=lines).stdout.splitlines()
        assert found(pattern, lines, ignore_case=ignore_case) == expected, pattern
