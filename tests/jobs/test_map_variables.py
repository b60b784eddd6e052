"""The variables of the user's own modules, as the workers of `p2pmr.map` see them."""

import textwrap
from pathlib import Path

from .test_map import calls, printed


def module(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))


def test_workers_give_what_a_loop_in_the_caller_gives():
    module(
        "config.py",
        """
        import dataclasses, functools, logging, os, threading
        from os import environ
        import numpy as np
        log = logging.getLogger(__name__)
        RATE = float(os.environ.get("RATE", 1))
        SCALE: int = 2 * 3
        MISSING, FAST, SLOW = object(), object(), object()
        MODE = FAST
        GRID = np.asfortranarray(np.zeros((300, 300)))
        def load():
            return {"x": 1, "none": MISSING, "lock": threading.Lock(), "words": set("abcdef")}
        TABLE = load()
        @dataclasses.dataclass
        class Options:
            size: int = 1
            tags: list = dataclasses.field(default_factory=list)
            kind = str(1)
            @classmethod
            def of_kind(cls):
                return cls.kind
        OPTIONS = Options(size=len(TABLE))
        def loss():
            return "old"
        @functools.cache
        def looked_up(key, table=TABLE, default=MISSING):
            return table[key], default is MISSING, table["none"] is MISSING
        def scaled(weights):
            return lambda f: functools.wraps(f)(lambda: f() * weights[0])
        WEIGHTS = list(range(1, 3))
        @scaled(WEIGHTS)
        def ten():
            return 10
        """,
    )
    module(
        "model.py",
        """
        import config
        from config import RATE, TABLE as T
        def f(item):
            c = config
            return [
                c.RATE, RATE, c.SCALE, T["x"], T is c.TABLE, c.OPTIONS.size, c.Options.of_kind(), c.added,
                c.loss(), c.looked_up("x"), c.MODE is c.SLOW, c.MODE is c.FAST, item is c.MISSING, c.ten(),
                int(c.GRID[1, 2]), c.Options().tags,
            ]
        """,
    )
    out, err = printed("""
        import p2pmr, config, model
        config.RATE = config.SCALE = config.TABLE["x"] = config.OPTIONS.size = config.added = 7
        config.WEIGHTS[0] = config.GRID[1, 2] = 7
        config.Options.kind, config.loss, config.MODE = "b", lambda: "new", config.SLOW
        print(*p2pmr.map(model.f, [config.MISSING]))
        print(model.f(config.MISSING))
    """)
    right = [7, 1.0, 7, 7, True, 7, "b", 7, "new", (7, True, True), True, False, True, 70, 7, []]
    assert (out, err) == (f"{right}\n" * 2, "")


def test_what_workers_cannot_take_over_is_named():
    module("model.py", "import sqlite3\nDB = sqlite3.connect(':memory:')\nN = int()\ndef f(_):\n    return N")
    out, err = printed("""
        import pathlib, p2pmr, model
        print(p2pmr.map(model.f, [0], name="n"))
        model.N = 8
        p2pmr.map(model.f, [0], name="n")
        pathlib.Path("model.py").write_text("def f(_):\\n    return 'edited'")
        print(p2pmr.map(model.f, [0]))
    """)
    assert out == "[0]\n['edited']\n"
    assert "workers have model.DB as its file sets it: cannot pickle" in err
    assert err.count("other values of its") == err.count("model.py was edited after its import") == 1


def test_an_interrupted_call_resumes_only_with_the_same_values():
    module(
        "model.py",
        """
        import os
        RATE, WORDS, BY_NAME = int("1"), set("abcdef"), {"double": lambda x: 2 * x}
        def f(item):
            if item == 2 and os.environ["STOP"]:
                raise KeyboardInterrupt
            print(item, file=open("calls", "a"))
            return item * RATE
        """,
    )
    text = """
        import contextlib, os, sys, p2pmr, model
        model.RATE, os.environ["STOP"] = int(sys.argv[1]), sys.argv[2]
        with contextlib.suppress(KeyboardInterrupt):
            print(p2pmr.map(model.f, [1, 2], engine="inline"))
    """
    printed(text, "2", "stop")
    out, err = printed(text, "3", "stop")
    assert "starting afresh: the interrupted call used another version of model.RATE" in err
    out, err = printed(text, "3", "")
    assert out == "[3, 6]\n" and "resuming" in err and calls() == {"1": 2, "2": 1}


def test_a_path_beside_a_module_follows_the_workers_copy():
    for folder in ("caller", "worker"):
        module(f"{folder}/paths.py", "import pathlib\nDATA = OUT = pathlib.Path(__file__).parent / 'data'")
    out, _ = printed("""
        import os, pathlib, sys
        from p2pmr.jobs.programs import pickles, variables
        sys.path.insert(0, os.path.abspath("caller"))
        import paths
        paths.OUT = pathlib.Path("elsewhere").absolute()
        files, groups = {"paths": paths.__file__}, variables.Snapshot(["paths"]).groups
        sys.path[0] = os.path.abspath("worker")
        del sys.modules["paths"]
        sent = files, groups, [("paths", "DATA"), ("paths", "OUT")]
        print(*map(os.path.relpath, variables.adopt(sent, lambda data: pickles.received(data)[0])))
    """)
    assert out == "worker/data elsewhere\n"
