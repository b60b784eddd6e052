"""`p2pmr completion`: the scripts for the shells, and the answers to their questions.

Click's own scripts split a word at `=`, `:` and `,`, which targets and addresses hold, and do not quote.
"""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterator

import click
from click.shell_completion import CompletionItem, ShellComplete

# A script passes the line up to the cursor. The answer says whether files fit, and then has the offers.
_SCRIPTS = {
    "bash": r"""
_p2pmr() {
    local files offer
    COMPREPLY=()
    {
        read -r files
        while IFS= read -r offer; do COMPREPLY+=("$2$offer"); done
    } < <(command p2pmr completion bash --line "${COMP_LINE:0:COMP_POINT}" 2>/dev/null </dev/null)
    [[ $files == files ]] || compopt +o default 2>/dev/null
    return 0
}
complete -o default -F _p2pmr p2pmr
""",
    "zsh": r"""
#compdef p2pmr
_p2pmr() {
    local -a answer offers
    answer=("${(@f)$(command p2pmr completion zsh --line "${words[1,CURRENT]}" 2>/dev/null </dev/null)}")
    offers=("${(@)answer[2,-1]}")
    if [[ $answer[1] == files ]]; then _files; else _describe -V p2pmr offers; fi
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _p2pmr "$@"; else compdef _p2pmr p2pmr; fi
""",
    "fish": r"""
function __p2pmr_complete
    set -l line (commandline -cp | string collect)
    set -l answer (command p2pmr completion fish --line "$line" 2>/dev/null </dev/null)
    if test "$answer[1]" = files
        __fish_complete_path (commandline -ct)
    else
        string join \n -- $answer[2..]
    end
end
complete --command p2pmr --no-files --keep-order --arguments '(__p2pmr_complete)'
""",
}


@click.command()
@click.argument("shell", type=click.Choice(list(_SCRIPTS)))
@click.option("--line", hidden=True)
def completion(shell: str, line: str | None) -> None:
    """Print the script that makes Tab complete p2pmr in this shell.

    \b
    ~/.bashrc:                   eval "$(p2pmr completion bash)"
    ~/.zshrc, after compinit:    eval "$(p2pmr completion zsh)"
    ~/.config/fish/config.fish:  p2pmr completion fish | source
    """
    if line is None:
        click.echo(_SCRIPTS[shell].strip())
        return
    with contextlib.suppress(Exception):
        click.echo("\n".join(_answer(click.get_current_context().find_root().command, shell, line)))
    sys.stdout.flush()
    os._exit(0)  # a thread may still be waiting for a pool or a store


def _answer(commands: click.Command, shell: str, line: str) -> Iterator[str]:
    (_, *words, typed), quote = _split(line)
    words = [os.path.expandvars(os.path.expanduser(word)) for word in words]
    flag, equals, value = typed.partition("=")
    prefix = flag + equals if flag.startswith("--") and equals else ""
    if prefix:
        words.append(flag)
    items = ShellComplete(commands, {}, "p2pmr", "").get_completions(words, value if prefix else typed)
    yield "no-files" if any(item.type not in ("file", "dir") for item in items) else "files"
    for item in items:
        if item.type == "plain" and (word := prefix + item.value).isprintable():
            yield _for_bash(word[len(typed) :], quote) if shell == "bash" else _described(shell, word, item)


def _split(line: str) -> tuple[list[str], str]:
    """Return the words, of which the last is being typed and may be empty, and the quote that is open."""
    for quote in ("", "'", '"'):
        with contextlib.suppress(ValueError):
            *words, last = shlex.split(f"{line}.{quote}")
            return [*words, last[:-1]], quote
    raise ValueError(line)


def _for_bash(text: str, quote: str) -> str:
    """Return the text as it must be typed inside this quote, since bash inserts it as it is."""
    if quote == "'":
        typed = text.replace("'", r"'\''")
    elif quote == '"':
        typed = re.sub(r'([$`"\\])', r"\\\1", text).replace("!", r'"\!"')
    else:
        return re.sub(r"([^\w.,:/@+=-])", r"\\\1", text)
    return typed + quote * typed.endswith(quote)  # bash would take that for the closing quote


def _described(shell: str, word: str, item: CompletionItem) -> str:
    help = "".join(char if char.isprintable() else " " for char in item.help or "")
    if shell == "fish":
        return f"{word}\t{help}"
    return ":".join(re.sub(r"([:\\])", r"\\\1", text) for text in (word, help) if text)
