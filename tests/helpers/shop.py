"""Made-up data of a web shop, the same on every run: three hosts' files, and an analyst's."""

import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

HOSTS = ["web1", "web2", "web3"]
START = datetime(2026, 3, 1, 6, tzinfo=UTC)
OUTAGE = START + timedelta(hours=3, minutes=40), START + timedelta(hours=3, minutes=48)


class Request(NamedTuple):
    host: str
    user: str
    time: datetime
    path: str
    status: int


def _requests():
    chance = random.Random(1)
    for second in range(0, 4 * 3600, 2):
        time, host = START + timedelta(seconds=second), chance.choice(HOSTS)
        path = chance.choice(["/", "/search", "/cart", "/checkout"])
        user = chance.choice(["u1", "u1", "u1", "u2", "u2", "u3"]) if chance.random() < 0.003 else "-"
        is_broken = (host, path) == ("web2", "/checkout") and OUTAGE[0] <= time < OUTAGE[1]
        yield Request(host, user, time, path, 502 if is_broken else 500 if chance.random() < 0.003 else 200)


REQUESTS = list(_requests())
COUNTRIES = {customer: ["no", "se", "dk"][customer % 3] for customer in range(1, 41)}
ORDERS = [{"order": n, "customer": n * n % 43, "cents": 100 + n * 37 % 900} for n in range(1000)]
LINKS = [(1, 2), (2, 3), (3, 4), (4, 5), (6, 7), (8, 7), (9, 10)]


def write_host(folder, host):
    (folder / "nginx").mkdir(parents=True)
    (folder / "nginx/access.log").write_text(
        "".join(
            f'192.0.2.1 - {each.user} [{each.time:%d/%b/%Y:%H:%M:%S %z}] "GET {each.path} HTTP/1.1" '
            f'{each.status} 512 "-" "curl/8"\n'
            for each in REQUESTS
            if each.host == host
        )
    )
    write_settings(folder, host)


def write_settings(folder, host):
    (folder / "app.conf").write_text(f"workers = 8\ntimeout = {3 if host == 'web2' else 30}\n")


def write_own(folder):
    (folder / "customers.csv").write_text(
        "id,country\n" + "".join(f"{n},{c}\n" for n, c in COUNTRIES.items())
    )
    pq.write_table(pa.Table.from_pylist(ORDERS), folder / "orders.parquet")
    (folder / "links.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in LINKS))
    (folder / "v2").mkdir()
    (folder / "v2/check").write_text("#!/bin/sh\ngrep -qx 'timeout = 30' app.conf && echo healthy\n")
    (folder / "v2/check").chmod(0o755)
