"""Real wheels of this checkout, and environments that have one installed."""

import os
import re
import shutil
import subprocess
import sys
import venv

from containers import LIBRARIES
from support import ROOT

NO_INDEX = {"PIP_NO_INDEX": "1", "PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


def build(version, folder):
    """Returns the path of a wheel of this source under another version. It lies in `folder`/dist."""
    source = folder / f"source-{version}"
    shutil.copytree(ROOT / "p2pmr", source / "p2pmr", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    stated = source / "p2pmr/common/__init__.py"
    stated.write_text(re.sub("(?m)^VERSION = .*", f'VERSION = "{version}"', stated.read_text()))
    backend = f"from setuptools import build_meta; build_meta.build_wheel({str(folder / 'dist')!r})"
    subprocess.run([sys.executable, "-c", backend], cwd=source, check=True, capture_output=True)
    return folder / f"dist/p2pmr-{version}-py3-none-any.whl"


def install(wheel, folder):
    """Makes an environment with the wheel, and returns its Python. Its other libraries are these tests'."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(LIBRARIES))
    pip = [folder / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed", wheel]
    subprocess.run(pip, check=True, env=os.environ | NO_INDEX)
    return folder / "bin/python"


def recipe():
    """The commands of the manual's rolling upgrade."""
    return re.search(r"```sh\n(.*?)```", (ROOT / "docs/upgrading.md").read_text(), re.S)[1]
