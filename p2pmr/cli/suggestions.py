"""What Tab offers for the arguments that name something in a pool or a store."""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click
from click.shell_completion import CompletionItem

from p2pmr.common import names

if TYPE_CHECKING:
    from p2pmr.queries.client import Client

NO_FILES = CompletionItem("", type="no-files")
"""Says that a file's name would be wrong here, even if nothing else is offered."""
_LAST_TERM = re.compile(r"""(?:"[^"]*(?:"|$)|'[^']*(?:'|$)|\[[^\]]*(?:\]|$)|[^\s(),"'])*+$""")
_PLAIN = re.compile(r"[\w.:/@+=-]*")

Offers = Mapping[str, str]
"""Each word, with a description that may be empty."""


def target(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete the last term of a target with a peer's name or a tag."""
    members = _from_pool(ctx, lambda client: client.members())
    tags = {tag for member in members for tag in member.tags.items()}
    terms = [*(names.as_target([member.name]) for member in members), *filter(None, map(_as_term, tags))]
    last = _LAST_TERM.search(typed)
    before = typed[: last.start()] if last else typed
    return [*_matching(typed, {before + term: "" for term in names.in_order(terms)}), NO_FILES]


def peer(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    statuses = {member.name: member.status for member in _from_pool(ctx, lambda client: client.members())}
    return [*_matching(typed, {name: statuses[name] for name in names.in_order(statuses)}), NO_FILES]


def host(_ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete a host of the pool of `pool up --ssh`."""
    from p2pmr.queries.host_pool import record

    hosts = _in_time(lambda: pool.hosts.values() if (pool := record.current()) else ())
    return [*_matching(typed, dict.fromkeys(names.in_order(h.destination for h in hosts), "")), NO_FILES]


def issued_name(_ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    from p2pmr.queries.trust import credentials
    from p2pmr.queries.trust.issuing import Issuer

    holders = _in_time(lambda: Issuer().in_force() if credentials.exist() else ())
    return [*_matching(typed, {each.identity.name: each.identity.role for each in holders}), NO_FILES]


def task(ctx: click.Context, param: click.Parameter, typed: str) -> list[CompletionItem]:
    """Complete a task of the pool, or with no pool one that is installed here."""
    if param.nargs < 0 and ctx.params.get(param.name or ""):  # these are the task's own arguments
        return []
    tasks = _from_pool(ctx, lambda client: client.tasks())
    summaries = sorted((each.name, each.help.partition("\n")[0]) for each in tasks)
    return _matching(typed, dict(summaries) or _installed("tasks"))


def detached_id(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    # The peers that answer in half of the time count, and the rest of it is for connecting.
    listed = _from_pool(ctx, lambda client: client.detached(timeout=_patience() / 2).value or ())
    return [*_matching(typed, {each["id"]: each["targets"] for each in listed}), NO_FILES]


def job(_ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    return _matching(typed, _installed("jobs"))


def job_id(ctx: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
    from p2pmr.jobs.lifecycle.stored_job import job_ids
    from p2pmr.jobs.stores import may_exist, open_stores

    store = ctx.params.get("store")
    ids = _in_time(lambda: job_ids(open_stores(store)) if may_exist(store) else ())
    return [*_matching(typed, dict.fromkeys(reversed(ids), "")), NO_FILES]


def _matching(typed: str, offers: Offers) -> list[CompletionItem]:
    return [CompletionItem(word, help=help) for word, help in offers.items() if word.startswith(typed)]


def _as_term(tag: tuple[str, str]) -> str:
    """Return the target that matches this tag alone, or nothing if it has a wildcard."""
    if re.search(r"[*?]", "".join(tag)):
        return ""
    quoted = ('"' + text.replace('"', '"\'"\'"') + '"' for text in tag)
    return "=".join(text if _PLAIN.fullmatch(text) else safe for text, safe in zip(tag, quoted, strict=True))


def _installed(kind: str) -> Offers:
    from importlib.metadata import entry_points

    return dict.fromkeys(sorted(entry_points(group=f"p2pmr.{kind}").names), "")


def _from_pool(ctx: click.Context, ask: Callable[["Client"], Iterable[Any]]) -> list[Any]:
    """Ask the pool that the command would call."""
    given = ctx.params
    if given.get("local") is not None:
        return []
    from p2pmr.queries.client import Client, discovery

    options: dict[str, Any] = {"bundle": given.get("bundle"), "insecure": bool(given.get("insecure"))}

    def answer() -> Iterable[Any]:
        can_call = options["insecure"] or discovery.has_credentials(options["bundle"])
        return ask(Client(given.get("peers") or None, **options)) if can_call else ()

    return _in_time(answer)


def _in_time(ask: Callable[[], Iterable[Any]]) -> list[Any]:
    """Return the answer, or nothing if it fails or is late: a key press is no place for an error."""
    found: list[Any] = []

    def collect() -> None:
        with contextlib.suppress(Exception):
            found.extend(ask())

    asking = threading.Thread(target=collect, daemon=True)
    asking.start()
    asking.join(_patience())
    return list(found)


def _patience() -> float:
    return float(os.environ.get("P2PMR_COMPLETION_TIMEOUT") or 1.5)
