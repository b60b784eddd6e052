"""Patterns that would keep a backtracking matcher busy for years. A query's timeout ends any that does."""

import pytest

import p2pmr

DIGITS = "1" * 200_000 + "x"


@pytest.mark.parametrize(
    ("condition", "count"), [("os~(.*)*(.*)*(.*)*(.*)*!", 0), ("os!~(.*)*(.*)*!", 8), (r"name~^p[1-3]$", 3)]
)
def test_find_matches_in_linear_time(client, condition, count):
    assert len(client.run("find", [condition]).value) == count


@pytest.mark.parametrize(
    ("condition", "why"),
    [
        ("os~(?=L)", "bad pattern"),
        (r"os~(a)\1", "bad pattern"),
        ("os~" + "[[:" * 100_000, "at most 10,000 characters"),
        (f"cpus>{DIGITS}", "must compare with a number"),
        (f"cpus={DIGITS}", "a plain number only"),
    ],
    ids=range(5),
)
def test_find_refuses_what_would_take_longer(client, condition, why):
    with pytest.raises(p2pmr.BadInput, match=why):
        client.run("find", [condition])


def test_a_question_s_patterns_and_globs_take_linear_time(client, tmp_path):
    (tmp_path / ("a" * 200)).write_text("a" * 200 + "\n")
    paths = [str(tmp_path / ("*a" * 50))]
    asked = {"paths": paths, "where": ["0~(a*)*(a*)*b|a$"], "regex": "[" + r"\." * 50 + "a]{3}"}
    assert client.run("top", asked).value["top"][0]["value"] == "aaa"
    with pytest.raises(p2pmr.BadInput, match="no such file"):
        client.run("top", {"paths": [paths[0] + "b"]})
    with pytest.raises(p2pmr.BadInput, match="at most 4,096 characters"):
        client.run("top", {"paths": ["[" * 1_000_000]})
