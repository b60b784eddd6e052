"""`p2pmr.map`, as its users call it."""

import ctypes
import errno
import functools
import json
import os
import pickle
import pty
import signal
import subprocess
import sys
import textwrap
import threading
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import cli

import p2pmr
from p2pmr.jobs.lifecycle.stored_job import StoredJob
from p2pmr.jobs.mapping.batches import batches
from p2pmr.jobs.programs.digests import Digests
from p2pmr.jobs.stores import open_stores
from p2pmr.jobs.workers.offers import Offers


def noting(function):
    """Wrap a function so that each call is counted by `calls`."""

    def noted(item):
        with open("calls", "a") as file:
            file.write(f"{item!r}\n")
        return function(item)

    return noted


def calls():
    found = Counter(Path("calls").read_text().splitlines()) if Path("calls").exists() else Counter()
    Path("calls").unlink(missing_ok=True)
    return found


def script(text, *arguments, prefix=(), **options):
    Path("sweep.py").write_text(textwrap.dedent(text))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([*prefix, sys.executable, "sweep.py", *arguments], **options)


def printed(text, *arguments, **options):
    out, err = (process := script(text, *arguments, **options)).communicate()
    assert process.returncode == 0, err
    return out, err


def assert_is_empty(store=None):
    assert (p2pmr.list_jobs(store), p2pmr.list_kept(store)) == ([], [])
    stores = open_stores(store)
    assert list(Path(stores.default_files).glob("*")) == list(stores.scratch.glob("*")) == []
    if not stores.is_shared:
        assert stores.status._database.run("SELECT name, key FROM status") == []


def test_results_come_in_order_and_nothing_stays(capfd):
    offset = 7
    assert p2pmr.map(lambda x: x + offset, (x for x in range(3000))) == list(range(7, 3007))
    assert p2pmr.map(int, []) == []
    assert capfd.readouterr() == ("", "")
    assert_is_empty()


def test_every_store_keeps_results_under_a_name(store):
    double = noting(lambda x: 2 * x)
    assert p2pmr.map(double, [1, 2], name="n", store=store, workers=1) == [2, 4]
    assert p2pmr.map(double, [3, 2, 1], name="n", store=store, engine="inline") == [6, 4, 2]
    assert calls() == {"1": 1, "2": 1, "3": 1}
    assert [(kept.name, kept.results) for kept in p2pmr.list_kept(store)] == [("n", 3)]
    p2pmr.remove_kept("n", store)
    assert_is_empty(store)


@pytest.mark.parametrize("engine", ["local", "inline"])
def test_any_picklable_items_and_results(engine):
    large = np.arange(1 << 20)
    items = [None, large, {1: {2}}, b"\xff", "\udc80", 1 << 100, Path("a"), lambda: 5]
    found = p2pmr.map(lambda item: item, items, engine=engine)
    assert np.array_equal(found[1], large) and found[1].flags.writeable
    assert [found[0], *found[2:-1], found[-1]()] == [None, *items[2:-1], 5]
    assert p2pmr.map(functools.partial(int, base=2), ["11"], engine=engine) == [3]
    assert p2pmr.map(str, [11], engine=engine) == ["11"]


def test_functions_that_a_plain_pickle_gets_wrong():
    Path("far").mkdir(), Path("far/plugin.py").write_text("def f(x):\n    return x + 1\n")
    out, _ = printed("""
        import functools, importlib.util, sys, time, p2pmr
        from random import random
        from numpy.random import rand

        @functools.cache
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        async def later(x):
            return -x

        spec = importlib.util.spec_from_file_location("plugin", "far/plugin.py")
        plugin = sys.modules["plugin"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(plugin)
        print(p2pmr.map(fibonacci, [80]), p2pmr.map(later, [1]), p2pmr.map(plugin.f, [1]))
        drawn = [p2pmr.map(lambda _: (random(), rand()), [0])[0] for _ in range(2)]
        print(len({*drawn[0], *drawn[1]}))
    """)
    assert out == "[23416728348467685] [-1] [2]\n4\n"


def test_items_that_share_a_generator_draw_other_numbers_whatever_the_workers():
    Path("noise.py").write_text(
        "import numpy as np\nnp.random.seed(0)\nRNG = np.random.default_rng(0)\n"
        "def draw():\n    return RNG.random()\ndef of_numpy(_):\n    return np.random.rand()"
    )
    text = """
        import json, random, sys, numpy as np, noise, p2pmr

        class Walk:
            def __init__(self):
                self.old = np.random.RandomState(1)

        plain, passed, walk = random.Random(2), np.random.default_rng(3), Walk()
        listed = [np.random.default_rng(n) for n in range(6)]

        def f(item):
            n, given, own = item
            shared = noise.draw(), plain.random(), walk.old.normal(), given.random()
            return shared, listed[n].random(), own.random(), noise.of_numpy(0)

        items = [(n, passed, np.random.default_rng(n)) for n in range(6)]
        print(json.dumps([row for _ in "12" for row in p2pmr.map(f, items, workers=int(sys.argv[1]))]))
    """
    one, two = (list(zip(*json.loads(printed(text, workers)[0]), strict=True)) for workers in "12")
    assert one[0] == two[0] and len({number for row in one[0] for number in row}) == 48
    assert list(one[1]) == list(one[2]) == [np.random.default_rng(n).random() for n in range(6)] * 2
    assert len({*one[3], *two[3]}) == 24


def test_an_array_that_many_items_hold_is_sent_once():
    table = np.arange(100_000)

    def look_up(item):
        (stored,) = Path(open_stores().default_files).glob("*/pickles")
        return int(item[0][item[1]]), stored.stat().st_size // table_bytes

    table_bytes = table.nbytes
    assert p2pmr.map(look_up, [(table, n) for n in range(20)]) == [(n, 1) for n in range(20)]


@pytest.mark.parametrize("name", [None, "n"])
def test_what_cannot_be_pickled_is_named(name):
    lock = threading.Lock()
    with pytest.raises(p2pmr.BadInput, match=r"item 2 \(\[<unlocked.*cannot be pickled"):
        p2pmr.map(str, [1, 2, [lock]], name=name)
    with pytest.raises(p2pmr.BadInput, match="<lambda> cannot be sent"):
        p2pmr.map(lambda _: lock, [1], name=name)
    with pytest.raises(p2pmr.ItemError, match=r"item 0 \(1\) failed: its result cannot be pickled"):
        p2pmr.map(noting(lambda _: threading.Lock()), [1], name=name)
    assert calls() == {"1": 1}
    assert_is_empty()


@pytest.mark.parametrize(
    "option",
    [{"retries": -1}, {"timeout": 0}, {"on_error": "skip"}, {"name": ""}, {"engine": "inline", "timeout": 1}],
)
def test_bad_options_are_refused(option):
    with pytest.raises(p2pmr.BadInput, match=next(iter(option))):
        p2pmr.map(str, [1], **option)


@pytest.mark.slow
def test_a_bad_item_costs_only_itself():
    def risky(x):
        if x == 10:
            raise KeyError(x)
        if x == 20:
            ctypes.string_at(0)
        if x == 30:
            os._exit(3)
        if x == 40:
            os.kill(os.getpid(), signal.SIGKILL)
        if x == 50:
            time.sleep(600)
        if x == 60:
            sys.exit(4)
        if x == 70 and not os.path.exists("tried"):
            Path("tried").touch()
            os._exit(1)
        return -x

    found = p2pmr.map(noting(risky), range(400), retries=1, timeout=1.5, on_error="record")
    failed = {x: found[x] for x in range(10, 70, 10)}
    assert found == [failed.get(x, -x) for x in range(400)]
    assert calls() == {str(x): 2 if x in (*failed, 70) else 1 for x in range(400)}
    assert [(error.index, error.item) for error in failed.values()] == [(x, x) for x in failed]
    kinds = [KeyError, type(None), type(None), type(None), TimeoutError, SystemExit]
    assert [type(error.error) for error in failed.values()] == kinds
    assert "signal 11" in str(failed[20]) and "in risky" in str(failed[20])
    assert "status 3" in str(failed[30]) and "signal 9" in str(failed[40])
    assert str(pickle.loads(pickle.dumps(failed[10]))) == str(failed[10])


@pytest.mark.parametrize("crashes", [False, True])
def test_an_idle_worker_takes_the_items_behind_a_slow_one(crashes):
    first = batches(400, 2)[0]

    def meet(x):
        if x in (first[1], first[-1]):  # neither ends before the other has begun
            Path(f"here-{x}").touch()
            while len(list(Path().glob("here-*"))) < 2:
                time.sleep(0.01)
        if crashes and x == first[3]:
            os._exit(1)
        return -x

    found = p2pmr.map(noting(meet), range(400), workers=2, retries=1, timeout=60, on_error="record")
    failed = [first[3]] * crashes
    assert [x for x in range(400) if found[x] != -x] == failed
    assert calls() == {str(x): 1 + (x in failed) for x in range(400)}
    assert_is_empty()


def test_a_piece_stays_with_its_task_through_all_attempts(store):
    job = StoredJob(open_stores(store), "job")
    Offers(job, 0).make([5, 6, 7], batch_bytes=1)
    assert next(Offers(job, 1).taken()) == (0, [5])
    assert Offers(job, 0).offered() == {5, 6, 7}
    assert list(Offers(job, 0).taken()) == [(0, [6]), (0, [7])]
    assert list(Offers(job, 1).taken()) == [(0, [5])]


def test_the_error_is_also_of_its_causes_type():
    with pytest.raises(FileNotFoundError) as caught:
        p2pmr.map(os.path.getsize, [os.devnull, "absent", "gone"])
    error = caught.value
    assert isinstance(error, p2pmr.ItemError) and isinstance(error.__cause__, FileNotFoundError)
    assert (error.errno, error.filename, error.index, error.results[0]) == (errno.ENOENT, "absent", 1, 0)
    assert "item 1 ('absent') failed" in str(error) and "2 of 3 items failed" in str(error)
    assert_is_empty()


def test_an_exception_with_its_own_arguments_comes_back():
    class Refused(Exception):
        def __init__(self, code, why):
            super().__init__(f"{code}: {why}")
            self.code = code

    def refuse(code):
        raise Refused(code, "no")

    with pytest.raises(Refused) as caught:
        p2pmr.map(refuse, [404])
    assert (caught.value.code, str(caught.value.error)) == (404, "404: no")


def test_a_class_is_made_once_for_each_worker():
    class Model:
        def __init__(self, scale):
            self.scale, self.id = scale, os.urandom(8)

        def __call__(self, x):
            return self.id, self.scale * x

    made, found = zip(*p2pmr.map(functools.partial(Model, 3), range(500), workers=2), strict=True)
    assert list(found) == list(range(0, 1500, 3)) and len(set(made)) <= 2
    with pytest.raises(p2pmr.JobFailed, match="missing 1 required positional argument: 'scale'"):
        p2pmr.map(Model, [1])
    assert_is_empty()


def test_a_name_runs_only_the_new_and_the_failed(caplog):
    found = p2pmr.map(noting(lambda x: 1 / x), [0, 1, 2], name="n", on_error="record", retries=0)
    assert found[1:] == [1, 0.5] and calls() == {"0": 1, "1": 1, "2": 1}
    fixed = noting(lambda x: repr(x))
    assert p2pmr.map(fixed, [2, 0, 1, True, 1.0, 1], name="n") == [0.5, "0", 1, "True", "1.0", "1"]
    assert calls() == {"0": 1, "True": 1, "1.0": 1, "1": 1}
    assert "2 of the 2 results kept under 'n' came from older code" in caplog.text
    caplog.clear()
    assert p2pmr.map(fixed, [0, True], name="n") == ["0", "True"]
    assert (calls(), caplog.text) == ({}, "")


def test_a_command_shows_and_removes_what_is_kept():
    p2pmr.map(abs, [1, 2], name="sizes", engine="inline")
    (record,) = json.loads(cli("job", "kept", "--json").stdout)
    assert (record["name"], record["results"]) == ("sizes", 2)
    assert "keeps nothing" in cli("job", "kept", "--rm", "other", status=2).stderr
    cli("job", "kept", "--rm", "sizes")
    assert_is_empty()


def test_damaged_results_are_run_again():
    p2pmr.map(noting(abs), [-1], name="n", engine="inline")
    (file,) = Path(open_stores().default_files).glob("map-*/*")
    file.write_bytes(file.read_bytes()[:-2] + b"\x07.")
    assert p2pmr.map(noting(abs), [-1], name="n", engine="inline") == [1]
    assert calls() == {"-1": 2}


def test_kept_results_serve_another_process():
    text = """
        import dataclasses, enum, sys, numpy, p2pmr, helper

        class Mode(enum.Enum):
            FAST = 1

        @dataclasses.dataclass
        class Point:
            tags: set
            mode: Mode

        def f(item):
            print("ran")
            return Point({helper.NAME, *item[0].tags}, item[0].mode) if item[1][0] not in {"x", "y"} else 0

        items = [(Point({"a", "b", "c"}, Mode.FAST), numpy.arange(n)) for n in (1, 2)]
        assert p2pmr.map(f, items, name="n") == [Point({"a", "b", "c", "d"}, Mode.FAST)] * 2
    """
    seeded = lambda seed: {**os.environ, "PYTHONHASHSEED": seed}  # noqa: E731
    Path("helper.py").write_text("NAME = 'd'")
    assert printed(text, env=seeded("1")) == ("ran\nran\n", "")
    assert printed("\n\n" + text, env=seeded("2")) == ("", "")
    Path("helper.py").write_text("NAME = 'other'")
    assert "2 of the 2 results" in printed(text)[1]


def test_keys_tell_items_apart_by_value_alone():
    text, loop = "".join(["a", "b"]), []
    loop.append(loop)
    key = lambda item: Digests(by_name=True).keys([item])[0]  # noqa: E731
    assert key([text, text]) == key(["ab", "".join(["a", "b"])])
    assert key({8, 0}) == key({0, 8})
    scaled = [lambda x, k=k: k * x for k in (1, 2)]
    arrays = [np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.zeros(2000), np.eye(1, 2000, 1000)[0]]
    different = [1, True, 1.0, "1", b"1", (1,), [1], {1}, {True}, (True,), 0.0, -0.0, loop, *scaled, *arrays]
    assert len(set(map(key, different))) == len(different)


@pytest.mark.parametrize(
    ("how", "by_command"), [(signal.SIGINT, False), (signal.SIGKILL, False), (signal.SIGKILL, True)]
)
def test_an_interrupted_call_resumes(how, by_command):
    text = """
        import os, time, p2pmr

        def f(x):
            while x == 3 and not os.path.exists("go"):
                time.sleep(0.01)
            open("calls", "a").write(f"{x}\\n")
            return x * x

        print(p2pmr.map(f, range(5), workers=1))
    """
    first = script(text, prefix=["env", "--default-signal=INT"])
    while [kept.results for kept in p2pmr.list_kept()] != [3]:
        assert first.poll() is None, first.communicate()
        time.sleep(0.02)
    first.send_signal(how)
    first.communicate()
    Path("go").touch()
    if by_command:
        (job,) = p2pmr.list_jobs()
        assert "is done" in cli("job", "resume", job.id).stderr
        assert "call that again" in cli("job", "output", job.id, status=2).stderr
    out, err = printed(text)
    assert out == "[0, 1, 4, 9, 16]\n" and f"had done {5 if by_command else 3} of 5 items" in err
    assert calls() == dict.fromkeys("01234", 1)
    assert_is_empty()


def test_no_result_rests_unnoticed_on_an_older_file_or_method(caplog):
    def read(x):
        if x and not os.path.exists("go"):
            while not p2pmr.list_kept()[0].results:
                time.sleep(0.01)
            os.kill(os.getppid(), signal.SIGINT)
            time.sleep(600)
        return Path("data").read_text()

    def write(text):
        Path("data").write_text(text)
        while time.time() < os.path.getctime("data") + 0.02:  # a newer file counts as the function's own
            time.sleep(0.01)

    write("old")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        p2pmr.map(read, [0, 1], workers=1)
    signal.signal(signal.SIGINT, handler)
    write("new"), Path("go").touch()
    assert p2pmr.map(read, [0, 1], workers=1) == p2pmr.map(read, [0, 1], name="n") == ["new", "new"]
    assert "starting afresh" in caplog.text
    write("newer")
    assert p2pmr.map(read, [0, 2], name="n") == ["new", "newer"]
    assert "1 of the 1 results kept under 'n' came from a call that read an older" in caplog.text

    text = """
        import p2pmr
        class Trial:
            def run(self):
                return 1
        print(p2pmr.map(lambda trial: trial.run(), [Trial()], name="trials"))
    """
    assert printed(text) == ("[1]\n", "")
    assert "came from older code" in printed(text.replace("return 1", "return 2"))[1]


def test_two_equal_calls_at_once_both_run():
    def meet(x):
        Path(f"here-{os.getpid()}").touch()
        while x and len(list(Path().glob("here-*"))) < 2:
            time.sleep(0.01)

    first = threading.Thread(target=p2pmr.map, args=(noting(meet), [0, 1]), kwargs={"workers": 1})
    first.start()
    while not any(kept.results for kept in p2pmr.list_kept()):
        time.sleep(0.02)
    p2pmr.map(noting(meet), [0, 1], workers=1)
    first.join()
    assert calls() == {"0": 2, "1": 2}
    assert_is_empty()


def test_a_notebook_gets_source_lines_and_a_bar():
    out, err = printed("""
        import linecache, sys, types, p2pmr

        class Display:
            def update(self, forms, **_):
                print(forms["text/html"])
                return self

        shell = types.SimpleNamespace(kernel=None)
        display = types.SimpleNamespace(display=Display().update)
        sys.modules["IPython"] = types.SimpleNamespace(get_ipython=lambda: shell, display=display)
        cell = "def f(x):\\n    return 1 / x  # typed in\\n"
        linecache.cache["<cell 1>"] = (len(cell), None, cell.splitlines(True), "<cell 1>")
        exec(compile(cell, "<cell 1>", "exec"))
        print(p2pmr.map(f, [1, 0], on_error="record")[1])
    """)
    assert '<progress value="2" max="2"></progress> 2/2, 1 failed' in out
    assert "item 1 (0) failed" in out and "return 1 / x  # typed in" in out and not err


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    printed("import p2pmr; p2pmr.map(abs, range(50))", stderr=theirs)
    os.close(theirs)
    assert "abs [####################] 50/50" in os.read(ours, 1 << 16).decode()
    os.close(ours)


def test_neither_side_imports_arrow():
    text = "import sys, p2pmr; f = lambda _: 'pyarrow' in __import__('sys').modules; "
    assert printed(text + "print(p2pmr.map(f, [0]), f(0))")[0] == "[False] False\n"


def test_a_star_import_leaves_pythons_map():
    assert "map" not in p2pmr.__all__


@pytest.mark.parametrize(
    "slow", [range(8), range(19_990, 20_000), range(0, 20_000, 100), range(0, 20_000, 987)]
)
def test_batches_are_few_and_spread_slow_items(slow):
    found = batches(20_000, 2)
    assert sorted(position for batch in found for position in batch) == list(range(20_000))
    assert len(found) < 60
    assert max(len(set(batch).intersection(slow)) for batch in found) <= max(1, len(slow) // 5)
    assert batches(20, 2) == [[position] for position in range(20)]
