"""Installs a wheel for this user. It is sent to a host and run there, so it uses the standard library alone.

Its arguments are the wheel's name, its digest, pip's extras, and "own" to use a private environment.
The wheel comes on stdin, in base64. It prints the interpreter that then has p2pmr.
"""

import base64
import fcntl
import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*command: str) -> None:
    """Run a command, and exit with its errors if it fails."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        lines = [line.strip() for line in (done.stdout + done.stderr).splitlines() if line.strip()]
        errors = [line for line in lines if line.lower().startswith("error")] or lines[-1:]
        # Without the temporary folder, hosts that fail alike are reported together.
        why = re.sub(r"\S*/(?=p2pmr-\S*\.whl)", "", " ".join(errors))
        sys.exit("cannot install the wheel: " + why[-1000:])


def pip_for(python: str, environment: Path) -> "list[str]":
    """Return a command that installs into the environment. Debian's Python may have no pip to put in it."""
    if not any(environment.glob("lib/python*/site-packages/pip")):
        if uv := shutil.which("uv"):
            return [uv, "pip", "install", "--compile-bytecode", "--python", python]
        if importlib.util.find_spec("ensurepip"):
            run(python, "-m", "ensurepip")
        elif importlib.util.find_spec("pip"):
            return [sys.executable, "-m", "pip", "--python", python, "install"]
        else:
            sys.exit(f"{sys.executable} has no pip; install python3-venv there, or uv")
    return [python, "-m", "pip", "install"]


def main(folder: str, name: str, digest: str, extras: str, place: str) -> None:
    wheel, environment, python = base64.b64decode(sys.stdin.read()), Path(sys.prefix), sys.executable
    is_users = sys.prefix != sys.base_prefix or (environment / "conda-meta").is_dir()
    if place == "own" or not is_users:
        # Hosts that share a home may differ in processor and in Python.
        environment = Path(folder, f"{sys.platform}-{platform.machine()}-3.{sys.version_info.minor}")
        python = str(environment / "bin" / "python")
    environment.mkdir(parents=True, exist_ok=True)
    with open(environment / "p2pmr-wheel", "a+") as installed, tempfile.TemporaryDirectory() as scratch:
        fcntl.flock(installed, fcntl.LOCK_EX)  # of hosts that share it, one installs and the others wait
        if not os.path.exists(python):
            run(sys.executable, "-m", "venv", "--without-pip", str(environment))
        installed.seek(0)
        if installed.read() != digest + extras + (before := _stamp(environment)):
            Path(scratch, name).write_bytes(wheel)
            pip, path = pip_for(python, environment), os.path.join(scratch, name)
            run(*pip, path + extras)
            if _stamp(environment) == before:  # pip has kept another build of the same version
                run(*pip, "--force-reinstall", "--no-deps", path)
            installed.truncate(0)
            installed.write(digest + extras + _stamp(environment))
    print(python)


def _stamp(environment: Path) -> str:
    """Return a text that changes whenever p2pmr is installed there, or "" if it is not."""
    records = environment.glob("lib/python*/site-packages/p2pmr-*.dist-info/RECORD")
    return "".join(f" {path.stat().st_mtime_ns}" for path in records)


if __name__ == "__main__":
    main(*sys.argv[1:])
