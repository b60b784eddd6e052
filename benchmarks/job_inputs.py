"""The inputs of the job benchmarks. Each is made once, and kept in benchmarks/data."""

import re
from collections.abc import Callable
from pathlib import Path

import duckdb
from harness import DATA, real_text

CUSTOMERS = 100_000
ROWS_IN_A_GIGABYTE = {"csv": 19_500_000, "jsonl": 8_600_000, "parquet": 64_500_000}


def cached(name: str, write: Callable[[Path], object]) -> Path:
    if not (path := DATA / name).exists():
        DATA.mkdir(exist_ok=True)
        write(unfinished := DATA / f"unfinished-{name}")
        unfinished.rename(path)
    return path


def start_of(path: Path, megabytes: float) -> bytes:
    with path.open("rb") as file:
        return file.read(int(megabytes * 1_000_000)) + file.readline()


def clean_text(megabytes: float = 200) -> Path:
    """Real text without its few stray bytes and rare spaces, on which the tools disagree."""

    def write(path: Path) -> None:
        text = start_of(real_text(), megabytes).decode(errors="replace")
        path.write_text(re.sub(r"[^\S \t\n]|[\0\x01\ufeff]", " ", text))

    return cached(f"clean-{megabytes}.txt", write)


def _table(name: str, query: str) -> Path:
    return cached(
        name, lambda path: duckdb.sql(f"SET enable_progress_bar = false; COPY ({query}) TO '{path}'")
    )


def orders(rows: int, form: str) -> Path:
    """Made-up orders of 40 products in 1,000 cities, a few of which have most of them."""
    query = f"""
        SELECT i AS id, (hash(i, 'c') % {CUSTOMERS})::BIGINT AS customer,
            'product ' || hash(i * 3 + 1) % 40 AS product,
            'city ' || (1000 ** (hash(i * 5 + 2) % 100000 / 100000))::INT AS city,
            DATE '2026-01-01' + (i * 365 // {rows})::INT AS day,
            (hash(i * 7 + 3) % 100000)::BIGINT AS cents, (1 + hash(i * 11 + 4) % 9)::BIGINT AS quantity
        FROM range({rows}) t(i)"""
    return _table(f"orders-{rows}.{form}", query)


def customers() -> Path:
    """The customers of those orders, in 20 countries."""
    query = f"""
        SELECT i AS customer, 'Customer ' || i AS name, 'country' || hash(i) % 20 AS country
        FROM range({CUSTOMERS}) t(i)"""
    return _table("customers.csv", query)
