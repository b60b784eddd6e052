"""Counters as mrjob shows them: for each step, by group and name."""

from collections.abc import Iterable, Mapping

from p2pmr import values

Counters = dict[str, dict[str, int]]


def label(step: int, group: object) -> str:
    """Return the name of a step's group in the engine, whose counters know nothing of steps."""
    return f"{step} {group}"


def by_step(counts: Iterable[tuple[tuple[str, str], float]], length: int) -> list[Counters]:
    """Return each step's counters, from the engine's labels, names and counts. mrjob turns commas into
    semicolons.
    """
    steps: list[Counters] = [{} for _ in range(length)]
    for (labelled, name), count in sorted(counts):
        step, _, group = labelled.partition(" ")
        totals = steps[int(step)].setdefault(group.replace(",", ";"), {})
        totals[name.replace(",", ";")] = totals.get(name.replace(",", ";"), 0) + int(count)
    return steps


def text(steps: Iterable[Mapping[str, Mapping[str, int]]]) -> str:
    lines = []
    for groups in filter(None, steps):
        lines.append(f"Counters: {sum(map(len, groups.values()))}")
        for group, counts in groups.items():
            lines.append(f"\t{values.printable(group)}")
            lines += [f"\t\t{values.printable(name)}={count}" for name, count in counts.items()]
    return "".join(line + "\n" for line in lines)
