"""mrjob's own options, as far as they are supported. The parser names any other in its error."""

import argparse
import os
from contextlib import suppress
from typing import Any, NoReturn

from p2pmr.errors import BadInput

_CONFIGURATION_FILES = ("$MRJOB_CONF", "~/.mrjob.conf", "/etc/mrjob.conf")


class RaisingParser(argparse.ArgumentParser):
    """Raises BadInput where argparse would exit, for a job that another program makes."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(message)


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("args", nargs="*", metavar="INPUT", help="files, folders or globs; - or nothing for standard input")
    add("-r", "--runner", choices=["inline", "local", "pool", "ray", "dask"], help="where workers run")
    add("-o", "--output-dir", help="keep the output in this new or empty folder, and do not print it")
    add("--cat-output", action="store_true", default=None, help="print the output even so")
    add("--no-cat-output", "--no-output", dest="cat_output", action="store_false", help="do not print it")
    add("--num-cores", type=_positive, help="workers to start (default: one for each core)")
    add("--files", dest="upload_files", action="extend", type=_paths, metavar="PATH,...", help="add to FILES")
    add("--file", dest="upload_files", action="append", metavar="PATH", help="add one file to FILES")
    add("-D", "--jobconf", action=_Assign, default={}, metavar="KEY=VALUE", help="a job property")
    add("--cmdenv", action=_Assign, default={}, metavar="KEY=VALUE", help="a variable for the tasks")
    add("--local-tmp-dir", help="where standard input and the output to print are kept meanwhile")
    add("--keep-going", action="store_true", help="if tasks fail, keep the others' results in -o")
    add("--no-second-attempts", action="store_true", help="never run a slow task on a second worker")
    add("--no-conf", action="store_true", help="run although there is an mrjob.conf, which is never read")
    add("-q", "--quiet", action="store_true", help="report only errors")
    add("-v", "--verbose", action="store_true", help="report the job's id too")


def declare_for_pool(parser: argparse.ArgumentParser) -> None:
    """Add the options of a job on a pool, but for those whose names the program has taken for its own."""
    options: dict[str, dict[str, Any]] = {
        "on": {"metavar": "TARGET", "help": "the peers to work on, and to read pool:PATH from"},
        "peer": {"metavar": "HOST:PORT", "help": "a peer of the pool"},
        "alive": {"action": "store_true", "help": "go on without the files of peers that are gone"},
        "peer-wait": {"metavar": "SECONDS", "type": float, "help": "how long to wait for one (default: 60)"},
    }
    for name, details in options.items():
        parser.set_defaults(**{(dest := f"_pool_{name.replace('-', '_')}"): None})
        with suppress(argparse.ArgumentError):
            parser.add_argument(f"--{name}", dest=dest, **details)


def refuse_configuration_file() -> None:
    for path in map(expanded, _CONFIGURATION_FILES):
        if os.path.isfile(path):
            raise BadInput(f"p2pmr.mrjob does not support {path}; give --no-conf to run without it")


def expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _paths(text: str) -> list[str]:
    return text.split(",")


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"must be a whole number, 1 or more, not {text!r}")
    return int(text)


class _Assign(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, options: object, text: object, *_: object) -> None:
        name, equals, value = str(text).partition("=")
        if not (name and equals):
            raise argparse.ArgumentError(self, f"must be KEY=VALUE, not {text!r}")
        setattr(options, self.dest, {**getattr(options, self.dest), name: value})
