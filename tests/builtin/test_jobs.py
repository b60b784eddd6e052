"""The built-in jobs, and the examples in tasks/."""

import json
import os
import random
from collections import Counter

import pytest
from job_helpers import EXAMPLES, lines, output_of, parts, run_here, write
from jobs.conftest import workplace  # noqa: F401


@pytest.fixture
def text():
    draw = random.Random(0)
    words = [
        b"a",
        b"A",
        b"caf\xc3\xa9",
        b"\xff",
        b"\0",
        b"longer-than-eight",
        b"",
        b"\t",
        *(b"%d" % n for n in range(3000)),
    ]
    content = b"".join(b" ".join(draw.choices(words, k=draw.randrange(9))) + b"\n" for _ in range(30_000))
    write("in", content)
    return content


@pytest.mark.parametrize("job", ["wordcount", EXAMPLES / "word_frequency.py"])
def test_word_counts(job, text):
    run_here(job, "in", reducers=3, split_size="100KiB", memory="2MiB")
    expected = sorted(b"%s\t%d" % item for item in Counter(text.split()).items())
    assert sorted(b"".join(parts()).splitlines()) == expected


def test_sort_merges_in_several_passes(text):
    run_here("sort", "in", reducers=3, split_size="40KiB", memory="1MiB")
    assert b"".join(parts()).splitlines() == sorted(text.splitlines())


def test_grep():
    write("in/a", b"One\ntwo\nn\xffne one\n"), write("in/b", "none\n")
    handle = run_here("grep", "in", args={"pattern": r"\<one", "ignore_case": "true"})
    path = os.path.abspath("in/a")
    assert lines() == [f"{path}\tOne", f"{path}\tn\udcffne one"]
    assert handle.counters() == {"grep": {"matching lines": 2}}


def test_index():
    a, b = (os.path.abspath(name) for name in (write("a", "x y\nx\nx\n"), write("b", "x z\n")))
    for size in (2, 10**6):
        assert output_of("index", inputs=["b", "a"], split_size=size) == [
            ("x", [a, b]),
            ("y", [a]),
            ("z", [b]),
        ]


def test_join():
    (
        write("a_orders.csv", "order,customer\no1,c2\no2,c9\no3,c2\n"),
        write("customers.csv", "customer,name\nc2,Shop\n"),
    )
    handle = run_here(EXAMPLES / "join.py", "*.csv", format="jsonl")
    assert list(handle.output()) == [
        (o, {"order": o, "customer": "c2", "name": "Shop"}) for o in ("o1", "o3")
    ]
    assert handle.counters() == {"join": {"orders with no customer": 1}}


def test_pagerank():
    links = {"a": "bc", "b": "c", "c": "a", "d": "ce", "e": ""}
    ranks = dict.fromkeys(links, 1.0)
    for _ in range(4):
        ranks = {
            p: 0.15 + 0.85 * sum(ranks[q] / len(to) for q, to in links.items() if p in to) for p in links
        }
    items = [f"{page} {target}" for page, targets in links.items() for target in targets]
    assert dict(
        output_of(EXAMPLES / "pagerank.py", items, args={"rounds": "4"}, reducers=2)
    ) == pytest.approx(ranks)


def test_sessions():
    visits = [("02:00", "/late"), ("00:20", "/second"), ("00:00", "/first")]
    log = [
        f'192.0.2.1 - - [01/Jan/1970:{time}:00 +0000] "GET {page} HTTP/1.1" 200 5' for time, page in visits
    ]
    assert [session for _, session in output_of(EXAMPLES / "sessions.py", log)] == [
        {"start": 0, "end": 1200, "entry": "/first", "requests": 2},
        {"start": 7200, "end": 7200, "entry": "/late", "requests": 1},
    ]


def test_sales():
    run_here(EXAMPLES / "sales.py", write("in", "city,cents\nOslo,5\nOslo,70\n"), input_format="csv")
    assert json.loads(lines()[0].removeprefix("Oslo\t")) == {"revenue": 75, "largest": 70, "orders": 2}
