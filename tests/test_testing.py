"""`p2pmr.testing`, and the examples."""

import hashlib
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
import sample_tasks
from support import ROOT, cli_json

import p2pmr
from p2pmr import testing


def example(file, name):
    return runpy.run_path(str(ROOT / "tasks" / file))[name]


def test_a_task_runs_on_a_pool_in_this_process(tmp_path, monkeypatch):
    orders = {tuple(testing.run(sample_tasks.Names, seed=seed).value) for seed in range(5)}
    assert len(orders) > 1
    assert {tuple(sorted(order)) for order in orders} == {tuple(f"p{index}" for index in range(8))}
    assert testing.run(sample_tasks.Sleepy, 0, peers=1).value == [os.getpid()]
    assert testing.run(sample_tasks.Names, peers={"a": {}, "b": {"k": "v"}}, on="k=v").value == ["b"]
    assert "KeyError" in testing.run(sample_tasks.Misbehave, {"peer": "p1", "how": "raises"}).failed["p1"]
    (tmp_path / "text").write_text("a\nccc\nbb\n")
    monkeypatch.chdir(tmp_path)
    assert testing.run(example("longest_lines.py", "LongestLines"), {"paths": "text", "top": 1}).value == [
        [3, "ccc"]
    ]
    with pytest.raises(p2pmr.BadInput, match="missing argument"):
        testing.run(sample_tasks.Typed)
    with pytest.raises(p2pmr.NoPeerMatched):
        testing.run(sample_tasks.Names, on="nobody")


def test_the_tree_is_as_wide_as_that_of_a_real_pool():
    assert testing.run(sample_tasks.Names, peers=64).height == 2


def test_the_laws_of_reduce():
    def task(reduce):
        return type("T", (sample_tasks.Names,), {"reduce": lambda self, ctx, a, b: reduce(a, b)})

    testing.check_reduce(task(lambda a, b: a + b), [0.1, 0.2, 0.3, 1e6 + 0.1, -1e6])
    testing.check_reduce(task(lambda a, b: a + b), list(np.random.default_rng(0).random((20, 2))))
    testing.check_reduce(sample_tasks.Names, [["a"], ["b"]], key=sorted)
    with pytest.raises(AssertionError, match=r"not commutative: \['a'\] with \['b'\]"):
        testing.check_reduce(sample_tasks.Names, [["a"], ["b"]])
    with pytest.raises(AssertionError, match="not associative"):
        testing.check_reduce(task(lambda a, b: (a + b) / 2), [1772366400.0, 1772366460.0])


def test_a_tree_of_one_s_own():
    class Traced(example("by_site.py", "BySite")):
        record_tree = True

        def finish(self, ctx, acc):
            return [acc, sum(edge.parent[0] != edge.child[0] for edge in ctx.tree)]

    peers = {
        f"{site}-{n}": {} for site, size in {"paris": 7, "oslo": 5, "lima": 1}.items() for n in range(size)
    }
    assert testing.run(Traced, peers=peers).value == [{"paris": 7, "oslo": 5, "lima": 1}, 2]


def test_a_search_that_stops_early():
    found = cli_json("run", "--local", 3, ROOT / "tasks" / "proof_of_work.py", "text", 4)
    assert found["stopped_early"]
    assert hashlib.sha256(f"text{found['value']}".encode()).hexdigest().startswith("0000")


def test_kmeans_finds_the_clusters_and_loads_its_data_once(tmp_path):
    random = np.random.default_rng(0)
    clusters = [random.normal(centre, 1, (40_000, 2)) for centre in ([0, 0], [20, 0], [40, 30])]
    np.savetxt(path := tmp_path / "points.csv", random.permutation(np.vstack(clusters)), delimiter=",")
    expected = [cluster.mean(axis=0) for cluster in clusters]
    with p2pmr.LocalPool(3) as pool, p2pmr.Client(pool.addresses[0]) as client:
        environment = {**os.environ, "P2PMR_PEER": pool.addresses[0]}
        printed = subprocess.check_output(
            [sys.executable, ROOT / "tasks/kmeans.py", "3", path], env=environment
        )
        assert np.allclose(sorted(np.loadtxt(printed.splitlines()).tolist()), expected, atol=1e-3)

        class DeletesTheFile:
            def run(self, *args):
                result = client.run(*args)
                path.unlink(missing_ok=True)
                return result

        centres = example("kmeans.py", "kmeans")(DeletesTheFile(), 3, [str(path)])
    assert np.allclose(sorted(centres.tolist()), expected)
