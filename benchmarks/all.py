"""Runs the benchmarks of docs/benchmarks.md, or those named, and puts their figures and chart on that page.

python benchmarks/all.py [queries] [jobs] ...

A named script that has no table on the page only prints.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import chart
from harness import tables_in

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
# The page has what a script printed between <!-- NAME.py ARGUMENTS --> and <!-- end -->.
FIGURES = re.compile(r"<!-- (?P<command>(?P<name>\w+)\.py.*?) -->\n.*?<!-- end -->", re.S)


def with_figures(page: str, command: str, printed: str) -> str:
    figures = "\n".join([f"<!-- {command} -->\n", *tables_in(printed), "<!-- end -->"])
    return FIGURES.sub(lambda found: figures if found["command"] == command else found[0], page)


def commands_for(names: list[str], page: str) -> list[str]:
    marked = FIGURES.findall(page)
    if not names:
        return [command for command, _ in marked]
    return [
        command
        for name in names
        for command in [command for command, script in marked if script == name] or [f"{name}.py"]
    ]


def main(names: list[str]) -> None:
    known = sorted(file.stem for file in HERE.glob("*.py") if "\nif __name__ ==" in file.read_text())
    known.remove("all")
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark is called {min(unknown)}; there are: {', '.join(known)}")
    failed = []
    for command in commands_for(names, PAGE.read_text()):
        print(f"\n## {command}\n", flush=True)
        (script, *words), start = command.split(), time.monotonic()
        done = subprocess.run([sys.executable, HERE / script, *words], stdout=subprocess.PIPE, text=True)
        print(f"{done.stdout}\nThat took {time.monotonic() - start:.0f} s.", flush=True)
        if done.returncode:
            failed.append(command)
        else:
            PAGE.write_text(with_figures(PAGE.read_text(), command, done.stdout))
    chart.draw(chart.ratios(PAGE.read_text()), PAGE.parent / "_images" / "benchmarks.svg")
    sys.exit(f"failed, and left as they were: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
