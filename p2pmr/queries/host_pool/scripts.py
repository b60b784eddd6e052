"""Writes the shell script that finds or installs p2pmr on a host, and then becomes the agent."""

import base64
import hashlib
import re
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from p2pmr.errors import BadInput
from p2pmr.queries.host_pool import messages
from p2pmr.queries.host_pool.record import Host

# A command that ssh runs has a bare PATH, so the usual places are searched, and then the login shell asked.
_PRELUDE = """
fail() { echo "$1" >&2; exit 2; }
from_login() { for mode in -l -i; do
    echo 'echo; printenv PATH' | "${SHELL:-sh}" $mode 2>/dev/null | tr '\\n' :
done; }
in_folders() { (IFS=:; set -f; for folder in $2; do
    [ -x "$folder/$1" ] && echo "$folder/$1"
done); }
own=${XDG_DATA_HOME:-$HOME/.local/share}/p2pmr-environments
"""
_WITH_PYTHON = """
command -v "$python" >/dev/null || fail "there is no $python"
exec "$python" -P -m p2pmr pool agent
"""
_FIND = """
for bin in {known} "$(command -v p2pmr)" "$own/$(uname -sm | tr 'A-Z ' a-z-)"-*/bin/p2pmr \\
    "$HOME"/.local/bin/p2pmr "$HOME"/.venv/bin/p2pmr "$HOME"/venv/bin/p2pmr
do [ -x "$bin" ] && exec "$bin" pool agent; done
for bin in "$(in_folders p2pmr "$(from_login)" | head -n 1)" \\
    "$HOME"/*conda*/bin/p2pmr "$HOME"/*forge*/bin/p2pmr "$HOME"/*conda*/envs/*/bin/p2pmr \\
    "$HOME"/*forge*/envs/*/bin/p2pmr "$HOME"/*mamba*/envs/*/bin/p2pmr "$HOME"/.conda/envs/*/bin/p2pmr
do [ -x "$bin" ] && exec "$bin" pool agent; done
python3 -P -c 'import p2pmr' 2>/dev/null && exec python3 -P -m p2pmr pool agent
fail "p2pmr was not found there; give --install WHEEL, or --python with the path of a Python that has it"
"""
_INSTALL = """
is_recent() {{ "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; }}
any_python() {{
    for each in python3 python3.14 python3.13 python3.12 python3.11; do
        is_recent $each && echo $each && return
    done
    in_folders python3 "$(from_login)" | while read -r each; do
        is_recent "$each" && echo "$each" && break
    done
}}
place=given
[ "$python" ] || {{ place=own; python=$(any_python); }}
is_recent "$python" ||
    fail "${{python:-python3}} is not there, or is older than 3.11; name another with --python"
install() {{ "$python" -P -c {program} "$own" {arguments} $place <<'END OF WHEEL'
{wheel}END OF WHEEL
}}
python=$(install) || exit 2
"""


class Wheel(NamedTuple):
    name: str
    data: bytes
    digest: str
    extras: str

    @staticmethod
    def read(given: str) -> "Wheel":
        """Read a wheel of p2pmr. As for pip, extras may follow its path in brackets."""
        match = re.fullmatch(r"(.*?)(\[[\w,-]+\])?", given, re.DOTALL)
        assert match
        if not re.fullmatch(r"p2pmr-.+\.whl", (path := Path(match[1]).expanduser()).name):
            raise BadInput(f"{path} is not named like a wheel of p2pmr; `pip wheel --no-deps .` builds one")
        try:
            data = path.read_bytes()
        except OSError as error:
            raise BadInput(f"cannot read {path}: {error.strerror}") from None
        return Wheel(path.name, data, hashlib.sha256(data).hexdigest(), match[2] or "")


def for_host(host: Host, wheel: Wheel | None) -> bytes:
    """Return the script. It is one block, so that sh reads it whole and leaves what follows to the agent."""
    parts = [_sending(messages.Connected()), _PRELUDE, f"python={_path(host.python)}"]
    if wheel:
        parts.append(
            _INSTALL.format(
                program=shlex.quote(Path(__file__).with_name("installing.py").read_text()),
                arguments=shlex.join([wheel.name, wheel.digest, wheel.extras]),
                wheel=base64.encodebytes(wheel.data).decode(),
            )
            + _sending(messages.Installed())
        )
    if wheel or (host.python and not host.wheel):
        parts.append(_WITH_PYTHON)
    else:
        # The caller's own is of the right version, and hosts often share it or have it at the same path.
        known = [
            str(Path(python).with_name("p2pmr")) for python in (host.found_python, sys.executable) if python
        ]
        parts.append(_FIND.format(known=shlex.join(known)))
    return "\n".join(["{", *parts, "}\n"]).encode(errors="surrogateescape")


def _path(path: str) -> str:
    return '"$HOME"' + shlex.quote(path[1:]) if path.startswith("~/") else shlex.quote(path)


def _sending(message: messages.Message) -> str:
    return f"printf %s {shlex.quote(messages.line_of(message).decode())}"
