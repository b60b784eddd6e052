"""The `facts` and `find` tasks, which report what the peers' machines have."""

import os
import re
from collections import Counter, defaultdict
from typing import Annotated, Any

import msgspec
from msgspec import Meta

import p2pmr
from p2pmr.builtin import conditions
from p2pmr.process import resources
from p2pmr.tables import regexes
from p2pmr.tables.system.machine import NUMBERS, SIZES, TEXTS, identity, is_remote, measure

Mount = Annotated[str, Meta(description="The mount point whose disk is measured.")]
Found = dict[str, Any]
Shares = dict[tuple[str, str, int | str], list[int]]
"""Maps (fact, machine or disk, part of it) to the amount of that part and the amount of the whole."""


def shares(facts: dict[str, Any], mount: str) -> Shares:
    """Return this peer's part of each total. Peers that see the same part give it the same key."""
    import psutil

    machine = identity()
    host, container = psutil.virtual_memory(), resources.container()
    mounted = {each.mountpoint: each.device for each in psutil.disk_partitions(True)}
    device = mounted.get(os.path.normpath(mount), "")
    disk = f"{'' if is_remote(device) else machine}{device} {facts['disk']}"
    return {
        ("cpus", machine, str((container, resources.allowed_cpus()))): [facts["cpus"], os.cpu_count() or 1],
        ("memory", machine, container): [facts["memory"], host.total],
        ("memory_free", machine, container): [facts["memory_free"], host.available],
        ("swap_used", machine, 0): [facts["swap_used"]] * 2,
        ("disk", disk, 0): [facts["disk"]] * 2,
        ("disk_free", disk, 0): [facts["disk_free"]] * 2,
    }


def totals(shares: Shares) -> Counter[str]:
    """Add up the parts. Those of one machine or disk make no more than the whole of it."""
    parts, sums = defaultdict(list), Counter[str]()
    for (fact, whole, _), amounts in shares.items():
        parts[fact, whole].append(amounts)
    for (fact, _), each in parts.items():
        sums[fact] += min(sum(part for part, _ in each), max(whole for _, whole in each))
    return sums


class Facts(p2pmr.Task):
    """Summarise the peers' CPUs, memory, disk, load and operating systems."""

    name = "facts"
    version = "2"
    inline = frozenset({"reduce", "finish", "render"})

    class Args(msgspec.Struct, forbid_unknown_fields=True):
        mount: Mount = "/"

    def map(self, ctx: p2pmr.Context) -> dict[str, Any]:
        facts, peer = measure(ctx.map_arg.mount), ctx.peer.name
        summary: dict[str, Any] = {"peers": 1} | {name: {facts[name]: 1} for name in TEXTS}
        for name in NUMBERS:  # whole hundredths add up the same in any order
            summary[name] = [[facts[name], peer], [facts[name], peer], round(facts[name] * 100)]
        return summary | {"shares": shares(facts, ctx.map_arg.mount)}

    def reduce(self, ctx: p2pmr.Context, acc: dict[str, Any], value: dict[str, Any]) -> dict[str, Any]:
        acc["peers"] += value["peers"]
        for key, amounts in value["shares"].items():
            acc["shares"][key] = max(amounts, acc["shares"].get(key, amounts))
        for name in NUMBERS:
            least, most, hundredths = zip(acc[name], value[name], strict=True)
            acc[name] = [min(least), max(most), sum(hundredths)]
        for name in TEXTS:
            acc[name] = dict(Counter(acc[name]) + Counter(value[name]))
        return acc

    def finish(self, ctx: p2pmr.Context, acc: dict[str, Any]) -> dict[str, Any]:
        sums = totals(acc.pop("shares"))
        for name in NUMBERS:
            (least, least_peer), (most, most_peer), hundredths = acc[name]
            acc[name] = {"min": least, "min_peer": least_peer, "max": most, "max_peer": most_peer}
            acc[name]["mean"] = hundredths / (100 * acc["peers"])
            if name in sums:
                acc[name]["total"] = sums[name]
        for name in TEXTS:
            acc[name] = dict(sorted(acc[name].items(), key=lambda item: (-item[1], item[0])))
        return acc

    def render(self, value: dict[str, Any]) -> p2pmr.Table:
        rows = []
        for name in NUMBERS:
            fact = value[name]
            least, mean, most, total = (
                _shown(name, fact.get(key)) for key in ("min", "mean", "max", "total")
            )
            if least != most:
                least, most = f"{least} ({fact['min_peer']})", f"{most} ({fact['max_peer']})"
            rows.append([name, least, mean, most, total])
        rows += [[name, text, f"on {n}"] for name in TEXTS for text, n in value[name].items()]
        return p2pmr.Table(["fact", "min", "mean", "max", "total"], rows)


class Find(p2pmr.Task):
    """Find peers whose machines meet conditions, such as memory_free>=4GiB.

    For example: find 'memory_free>=4GiB' --limit 3

    With --limit alone, the first peers to answer are taken and the query stops early.
    With --most or --least, every peer is asked and the best are taken.
    """

    name = "find"
    version = "1"
    inline = frozenset({"finish", "render"})  # neither may read the arguments, whose check imports Arrow

    class Args(msgspec.Struct, forbid_unknown_fields=True):
        where: Annotated[
            list[str],
            Meta(description=f"A condition on one of: {', '.join([*NUMBERS, *TEXTS])}, name, tags.KEY."),
        ] = []
        limit: Annotated[int, Meta(ge=1, description="The most peers to return. All by default.")] | None = (
            None
        )
        most: Annotated[str | None, Meta(description="Put the peers with most of this fact first.")] = None
        least: Annotated[str | None, Meta(description="Put the peers with least of this fact first.")] = None
        mount: Mount = "/"

        def __post_init__(self) -> None:
            if self.most and self.least:
                raise p2pmr.BadInput("give --most or --least, not both")
            if (ranked := self.most or self.least) not in (None, *NUMBERS):
                raise p2pmr.BadInput(f"cannot rank by {ranked!r}; the numbers are: {', '.join(NUMBERS)}")
            for condition in map(conditions.parse, self.where):
                _check(condition)

    def map(self, ctx: p2pmr.Context) -> list[Found] | p2pmr.Done:
        found = ctx.peer._asdict() | measure(ctx.map_arg.mount)
        wanted = all(_holds(conditions.parse(text), found) for text in ctx.map_arg.where)
        found["ranked_by"] = ctx.map_arg.most or ctx.map_arg.least
        return _best([found] if wanted else [], ctx.map_arg)

    def reduce(self, ctx: p2pmr.Context, acc: list[Found], value: list[Found]) -> list[Found] | p2pmr.Done:
        return _best(acc + value, ctx.map_arg)

    def render(self, value: list[Found]) -> p2pmr.Table | str:
        if not value:
            return "No peer meets the conditions."
        shown = ["name", "address", value[0]["ranked_by"], "cpus", "load", "memory_free", "disk_free", "os"]
        names = list(dict.fromkeys(filter(None, shown)))
        return p2pmr.Table(names, [[_shown(name, found[name]) for name in names] for found in value])


def _best(found: list[Found], args: Find.Args) -> list[Found] | p2pmr.Done:
    """Return the best of the peers found, as Done if they are enough and no later one can be better."""
    ranked = args.most or args.least
    sign = -1 if args.most else 1
    found.sort(key=lambda peer: (sign * peer[ranked] if ranked else 0, len(peer["name"]), peer["name"]))
    found = found[: args.limit]
    return p2pmr.Done(found) if len(found) == args.limit and not ranked else found


def _check(condition: conditions.Condition) -> None:
    field = condition.field
    if field not in (*NUMBERS, *TEXTS, "name") and not field.startswith("tags."):
        raise p2pmr.BadInput(f"no fact {field!r}; there are: {', '.join([*NUMBERS, *TEXTS])}, name, tags.KEY")
    if field in (*TEXTS, "name") and condition.test in conditions.ORDERINGS:
        raise p2pmr.BadInput(f"{field} is text: compare it with =, != or ~")
    if field in NUMBERS and condition.test == "=" and not re.fullmatch(conditions.NUMBER, condition.text):
        raise p2pmr.BadInput(f"{field} equals a plain number only; for a size, use >= or <=")
    if condition.test == "~":
        regexes.check_pattern(condition.text)


def _holds(condition: conditions.Condition, found: Found) -> bool:
    field, test = condition.field, condition.test
    fact = found[field] if field in found else found["tags"].get(field.removeprefix("tags."), "")
    if test in conditions.ORDERINGS:
        is_number = re.fullmatch(conditions.NUMBER, str(fact))
        return bool(is_number and conditions.ORDERINGS[test](float(fact), condition.number))
    if test == "~":
        return regexes.is_found(condition.text, str(fact)) != condition.negated
    return bool(fact == (float(condition.text) if field in NUMBERS else condition.text)) != condition.negated


def _shown(name: str, fact: Any) -> str:
    if fact is None or isinstance(fact, str):
        return fact or ""
    if name not in SIZES:
        return f"{round(fact, 2):g}"
    power = min(5, max(0, int(fact).bit_length() - 1) // 10)
    return f"{fact / 1024**power:.1f} {' KMGTP'[power]}iB" if power else f"{fact:.0f} B"
