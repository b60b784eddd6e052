"""Each recipe prints what the cookbook shows, and its figures equal those computed here in plain Python."""

import hashlib
import os
import re
import sys
from collections import Counter
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import recipes
import shop
from support import ROOT, Fleet, wait_until

import p2pmr

pytestmark = pytest.mark.slow

PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
RECIPES = recipes.sections(ROOT / "docs/cookbook.md")
ERRORS = [request for request in shop.REQUESTS if request.status >= 500]
LATE_ERRORS = [request for request in ERRORS if request.time >= shop.OUTAGE[0]]


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """The folder that holds each host's own, and the entry peer's address."""
    folder, addresses = tmp_path_factory.mktemp("hosts"), []
    with Fleet() as fleet:
        for name in shop.HOSTS:
            shop.write_host(folder / name, name)
            options = ["--tag", "role=web", "--allow-exec", "--data-dir", folder / name]
            options += ["--join", addresses[0]] if addresses else []
            addresses.append(fleet.start(name, *options, prefix=("env", "-C", folder / name)).address)
        yield folder, addresses[0]


@pytest.fixture
def follow(hosts, tmp_path):
    """Follows a recipe, and gives the words of each line that it printed."""
    folder, address = hosts
    for name in shop.HOSTS:
        shop.write_settings(folder / name, name)
    shop.write_own(tmp_path)
    env = os.environ | {"P2PMR_PEER": address, "P2PMR_STORE": str(tmp_path / "store"), "TZ": "UTC"}
    env |= {"PATH": PATH, "PYTHONUNBUFFERED": "1"}

    def follow(title):
        recipes.write_files(RECIPES[title], tmp_path)
        printed = list(recipes.transcript(RECIPES[title], tmp_path, env))
        assert recipes.steady(printed) == recipes.steady(recipes.commands(RECIPES[title]))
        return [re.split(r"[ ,]+", line) for _, output in printed for line in output.splitlines()]

    return follow


def test_every_recipe_is_followed_here():
    assert re.findall(r'follow\("([\w ]+)"\)', Path(__file__).read_text()) == list(RECIPES)


def test_the_readmes_example(fleet, tmp_path):
    peers = []
    for name in shop.HOSTS:
        shop.write_host(tmp_path / name, name)
        seed = ["--join", peers[0].address] if peers else []
        peers.append(fleet.start(name, "--data-dir", tmp_path / name / "nginx", *seed))
    with p2pmr.Client(peers[1].address) as client:
        wait_until(lambda: len(client.members()) == len(peers))
        peers[0].process.kill()
        wait_until(lambda: client.members("web1")[0].status == "dead")
    env = os.environ | {"P2PMR_PEER": peers[1].address, "PATH": PATH}
    text = (ROOT / "README.md").read_text()
    printed = list(recipes.transcript(text, tmp_path, env))
    assert recipes.steady(printed) == recipes.steady(recipes.commands(text))
    ((path, count),) = Counter(each.path for each in ERRORS if each.host != "web1").most_common(1)
    requests = sum(each.host != "web1" and each.path == path for each in shop.REQUESTS)
    assert printed[0][1].splitlines()[1].split() == [path, str(count), str(requests)]


def test_an_incident(follow, hosts, tmp_path):
    lines = follow("An incident")
    for minute in (20, 30, 40, 50):
        start = shop.START + timedelta(hours=3, minutes=minute)
        counts = [
            str(sum(start <= request.time < start + timedelta(minutes=10) for request in requests))
            for requests in (ERRORS, shop.REQUESTS)
        ]
        assert ["2026-03-01", f"09:{minute}:00+00", *counts] in lines
    ((worst, count),) = Counter((each.host, each.path, str(each.status)) for each in LATE_ERRORS).most_common(
        1
    )
    assert [*worst, str(count)] in lines
    log = "web2/nginx/access.log"
    assert (tmp_path / "incident" / log).read_bytes() == (hosts[0] / log).read_bytes()


def test_an_audit(follow, hosts):
    digest = hashlib.sha256((hosts[0] / "web2/app.conf").read_bytes()).hexdigest()
    assert [digest[:8], '["web2"]'] in follow("An audit")


def test_a_rollout(follow, hosts):
    follow("A rollout")
    assert [os.readlink(hosts[0] / name / "current") for name in shop.HOSTS] == ["releases/v2"] * 3


def test_an_alert(follow):
    count = sum(each.host == "web2" and each.time > shop.OUTAGE[0] for each in ERRORS)
    assert ["web2", str(count)] in follow("An alert from cron")


def test_a_join(follow, tmp_path):
    lines = follow("A join into partitioned Parquet")
    for country in set(shop.COUNTRIES.values()):
        orders = [order for order in shop.ORDERS if shop.COUNTRIES.get(order["customer"]) == country]
        assert [country, str(len(orders)), str(sum(order["cents"] for order in orders))] in lines
        written = pq.read_table(tmp_path / f"enriched/country={country}")
        assert written.sort_by("order").to_pylist() == orders
    unmatched = pq.read_table(tmp_path / "enriched/_unmatched").sort_by("order").to_pylist()
    assert unmatched == [order for order in shop.ORDERS if order["customer"] not in shop.COUNTRIES]


def test_a_sweep(follow):
    assert " ".join(follow("A sweep with failures")[-1]) == "[60 60 30 20 15 12]"


def test_an_iteration(follow):
    groups = {account: {account} for link in shop.LINKS for account in link}
    for one, other in shop.LINKS:
        groups |= dict.fromkeys(joined := groups[one] | groups[other], joined)
    labels = {account: min(group) for account, group in sorted(groups.items())}
    assert follow("Iteration until convergence")[0][2:] == re.split(r"[ ,]+", str(labels))


def test_sessions(follow):
    lines = follow("Sessions across hosts")
    for user in ("u1", "u2", "u3"):
        requests = [request for request in shop.REQUESTS if request.user == user]
        pauses = sum(b.time - a.time > timedelta(minutes=30) for a, b in pairwise(requests))
        assert [user, str(1 + pauses), str(len({request.host for request in requests}))] in lines
