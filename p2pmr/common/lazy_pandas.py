"""Keeps Arrow from importing pandas unasked, which would double the start of a process that needs only Arrow.

Arrow looks for pandas once, when it first converts Python objects. It looks again only for `to_pandas`.
"""

import sys
import threading
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _Finder:
    """Has Arrow look for pandas while that is hidden, and again once anything else has imported it."""

    hiding_thread = 0
    has_hidden = False

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name == "pandas" and self.hiding_thread == threading.get_ident():
            raise ModuleNotFoundError("pandas is not needed yet", name=name)
        spec = PathFinder.find_spec(name) if name in ("pandas", "pyarrow") else None
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_tell_arrow(module: ModuleType) -> None:
            execute(module)
            self.tell_arrow(name)

        spec.loader.exec_module = execute_and_tell_arrow  # type: ignore[method-assign]
        return spec

    def tell_arrow(self, imported: str) -> None:
        if not (arrow := sys.modules.get("pyarrow")):
            return
        if imported == "pandas" and self.has_hidden:
            arrow.array([0]).to_pandas()
        elif imported == "pyarrow" and "pandas" not in sys.modules:
            self.hiding_thread, self.has_hidden = threading.get_ident(), True
            try:
                arrow.array([])
            finally:
                self.hiding_thread = 0


def install() -> None:
    """Call this at the start of a process of ours, before it imports Arrow."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
