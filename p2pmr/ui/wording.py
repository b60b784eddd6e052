"""Help and errors as the page shows them: with the names of its fields, where the command line has flags."""

import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager

from msgspec.structs import replace

from p2pmr.common import flags
from p2pmr.errors import Error
from p2pmr.jobs.options import KINDS
from p2pmr.queries.net.encoding import TaskDescription
from p2pmr.queries.result import Result
from p2pmr.tables.sql.sources import with_options
from p2pmr.ui.forms import Form

_OF_EVERY_FORM = {
    "on": "“Target”",
    "timeout": "“Timeout”",
    "alive": "“Leave out dead and stopped peers”",
    "json": "the JSON download",
    **{name: f"“{name}”" for name in ("map_arg", "gen_arg", "reduce_arg")},
}
_OF_THE_DASHBOARD = ("store", "bundle")
"""`p2pmr ui` has these flags itself."""


@dataclasses.dataclass(frozen=True)
class Wording:
    """Rewords a message. A flag that it has no name for, such as a peer's --allow-exec, stays."""

    names: Mapping[str, str]
    typed: Collection[str] = ()
    """The user's own texts, which a message may repeat."""
    is_sql: bool = False

    def __call__(self, message: str) -> str:
        def spell(flag: flags.Flag) -> str | None:
            if flag.name in self.names:
                is_choice = flag.word == "or" and f"--no-{flag.name.replace('_', '-')}" in message
                return self.names[flag.name] + " true" * is_choice + flag.rest
            negated = self.names.get(flag.name.removeprefix("no_"))
            return negated and f"{negated} false{flag.rest}"

        reworded = flags.respelled(message, spell, self.typed)
        return with_options(reworded, self.typed) if self.is_sql else reworded

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            error.args = (self(str(error)),)
            raise

    def reasons(self, by_peer: Mapping[str, str]) -> dict[str, str]:
        return {peer: self(why) for peer, why in by_peer.items()}

    def result(self, found: Result) -> Result:
        """Return a result with its reasons and notes reworded. Its value is the user's, and stays."""
        notes = {self(text): peers for text, peers in found.notes.items()}
        return dataclasses.replace(
            found, failed=self.reasons(found.failed), why_missing=self.reasons(found.why_missing), notes=notes
        )


OF_JOBS = Wording(
    {
        name: f"the job's “{name}”"
        for name in (*KINDS, "arg", "side_file", "files")
        if name not in _OF_THE_DASHBOARD
    }
)
OF_TARGETS = Wording(_OF_EVERY_FORM)


def of_task(task: TaskDescription, form: Form | None = None) -> Wording:
    """Return the wording for a task's form, which spares what was typed into it."""
    fields = task.fields or ()
    names = _OF_EVERY_FORM | {field.name: f"“{field.name}”" for field in fields}
    typed = set()
    for name, text in (form.fields | {"": form.map_arg} if form else {}).items():
        is_path = any(field.name == name and field.is_paths for field in fields)
        # A text that is one flag cannot be told from ours, but messages quote all such texts but paths.
        for line in text.splitlines():
            if "--" in line and (is_path or not re.fullmatch("--[a-z-]*", line)):
                typed |= {line, repr(line)}
    return Wording(names, typed, task.name == "sql")


def described(task: TaskDescription) -> TaskDescription:
    """Return a task with its help and that of its fields reworded."""
    reworded = of_task(task)
    fields = task.fields and tuple(
        replace(field, help=reworded(field.help).replace(" Repeats.", "")) for field in task.fields
    )
    return task._replace(help=reworded(task.help), fields=fields)
