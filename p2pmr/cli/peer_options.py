"""A peer's options, which `peer` and `doctor` take, and which a bundle can hold."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from p2pmr.common import addresses
from p2pmr.errors import BadInput

Command = Callable[..., Any]


class _Several(click.types.StringParamType):
    def split_envvar_value(self, rv: str) -> list[str]:
        return [part.strip() for part in rv.split(",") if part.strip()]


def _tags(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in given:
        key, has_value, value = text.partition("=")
        if not has_value:
            raise BadInput(f"bad tag {text!r}: expected K=V")
        if tags.setdefault(key, value) != value:
            raise BadInput(f"the tag {key!r} is given twice, with different values")
    return tags


_REPEATS: dict[str, Any] = {"multiple": True, "type": _Several()}
_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "bundle": ("--bundle FILE", "Seeds, settings and credentials, from `p2pmr credentials`.", {}),
    "config": ("--config FILE", "Settings as TOML.", {"type": Path}),
    "listen": (
        "--listen HOST:PORT",
        f"Port 0 picks one. [default: {addresses.DEFAULT}; in a bundle, 0.0.0.0:{addresses.DEFAULT_PORT}]",
        {},
    ),
    "advertise": ("--advertise HOST:PORT", "Where other peers reach this one, if not at --listen.", {}),
    "outbound_only": (
        "--outbound-only/--reachable",
        "Whether it can only dial out, as behind NAT. [default: the seeds try it]",
        {},
    ),
    "join": ("--join HOST:PORT", "Any peer of the pool, or a DNS name of many. May repeat.", _REPEATS),
    "name": ("--name NAME", "Unique in the pool. [default: the bundle's, or the host's]", {}),
    "tags": ("--tag K=V", "For --on to select by. May repeat.", {**_REPEATS, "callback": _tags}),
    "data_dirs": ("--data-dir DIR", "Serve files only from here. May repeat.", _REPEATS),
    "shared_dirs": (
        "--shared-dir [NAME=]DIR",
        "Peers that give one name (by default, the path) read its files once between them. May repeat.",
        _REPEATS,
    ),
    "tasks": ("--tasks FILE_OR_DIR", "Python files with task classes. May repeat.", _REPEATS),
    "allow_exec": ("--allow-exec/--no-allow-exec", "Let operators run commands and ship code here.", {}),
    "fanout": (
        "--fanout K",
        "Children per peer in a query's tree. [default: 4 to 8, by the number of peers]",
        {"type": int},
    ),
    "patience": ("--patience X", "Wait this many times longer for silent peers.", {"type": float}),
    "forget_after": (
        "--forget-after SECONDS",
        "Forget dead and stopped peers. [default: never]",
        {"type": float},
    ),
    "reader_memory": (
        "--reader-memory SIZE",
        "For grep, wordcount and the other built-in queries together. [default: 1GiB, at most half of all]",
        {},
    ),
    "ephemeral": (
        "--ephemeral/--no-ephemeral",
        "Leave the pool for good on stopping, and not be missed. [default: only an invited peer]",
        {},
    ),
    "metrics": ("--metrics HOST:PORT", "Serve Prometheus metrics here, without TLS.", {}),
    "log_format": (
        "--log-format",
        "[default: text]",
        {"type": click.Choice(["text", "json"], case_sensitive=False)},
    ),
    "log_level": (
        "--log-level",
        "[default: info]",
        {"type": click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)},
    ),
    "insecure": ("--insecure", "No TLS. Accepted on loopback only.", {"is_flag": True}),
}


def declare(*chosen: str, from_environment: bool = True) -> Callable[[Command], Command]:
    """Give a command these options, or all. One that is not given is None or empty."""

    def decorate(command: Command) -> Command:
        for key in reversed(chosen or list(_OPTIONS)):
            usage, text, more = _OPTIONS[key]
            flag, _, metavar = usage.partition(" ")
            variable = f"P2PMR_{key.upper()}" if from_environment else None
            option = click.option(
                flag, key, metavar=metavar or None, help=text, envvar=variable, default=None, **more
            )
            command = option(command)
        return command

    return decorate


def with_config(given: dict[str, Any], for_another_host: bool = False) -> dict[str, Any]:
    """Return the options, with those that are absent taken from the file that `config` names."""
    from p2pmr.common import config

    file, take = given.pop("config"), config.as_written if for_another_host else config.options_in
    return config.layered(given, take(config.read_toml(file), file) if file else {})
