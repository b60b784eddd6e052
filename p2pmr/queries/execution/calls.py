"""The messages between a peer and the code that runs its tasks."""

from typing import Literal

from msgspec import Struct

from p2pmr.common.loading import SourceFile
from p2pmr.files import Access
from p2pmr.queries.node.query import Form, Query, Share
from p2pmr.values import NONE

Method = Literal["check", "survey", "reduce_survey", "map", "reduce", "on_error", "generate_tree", "finish"]
SURVEY_METHODS = frozenset({"survey", "reduce_survey"})


class Field(Struct, frozen=True):
    """One field of a task's `Args`, as a command line or a form needs it."""

    name: str
    kind: Literal["str", "int", "float", "bool", "json"]
    many: bool = False
    required: bool = False
    default: str = ""
    help: str = ""
    choices: tuple[str, ...] = ()
    is_paths: bool = False
    short: str = ""
    """The letter of its short option, if it has one."""


class Source(Struct, frozen=True):
    """Where a task's class comes from: an installed module, a user's file, or the hosting program."""

    attribute: str = ""
    module: str = ""
    file: SourceFile | None = None
    pickled: bytes = b""
    """The class itself. It passes only from a program to its own children, never over the network."""
    search_path: tuple[bytes, ...] = ()
    helpers: tuple[SourceFile, ...] = ()
    """The modules beside `file` that it imports."""

    @property
    def digest(self) -> str:
        """A hash of the file and its helpers, or "" if the class is not from a file."""
        if not (self.file and self.helpers):
            return self.file.digest if self.file else ""
        return SourceFile(b"", " ".join(file.digest for file in (self.file, *self.helpers)).encode()).digest


class TaskInfo(Struct, frozen=True):
    """What a peer knows of a task without importing it."""

    name: str
    version: str
    help: str
    origin: str
    source: Source
    fields: tuple[Field, ...] | None
    """None if the task declares no `Args`."""
    inline: frozenset[str]
    overrides: frozenset[str]
    record_tree: bool
    built_in: bool
    runs_code: bool
    preload: str = ""
    """A built-in task's function that does its slow imports, so that a local pool's peers can share them."""


class Host(Struct, frozen=True):
    """The peer, as its tasks see it."""

    name: str
    address: str
    tags: dict[str, str]
    access: Access
    fanout: int | None = None
    memory_limit: int | None = None


class Call(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """A request to run one method of a task. Values are encoded."""

    method: Method
    deadline: float
    """A time on the monotonic clock, which all processes of a host share."""
    query: Query
    """The query as `convert.new_call` trims it."""
    acc: bytes | None = None
    incoming: tuple[bytes, ...] = ()
    """The values to fold into `acc`. The call folds at least the first."""
    share: Share | None = None
    listings: bytes = b""
    """In a local pool, the query's folder for file listings."""
    gen_arg: bytes = NONE
    arc: tuple[str, ...] = ()
    count: int = 0
    """For `generate_tree`, the number of peers in the query."""
    failures: tuple[tuple[str, str, bool], ...] = ()
    edges: tuple[tuple[str, str, float], ...] = ()
    form: Form = "value"
    survey: bytes = NONE
    """The fold of the task's own survey."""
    file_survey: bytes = b""
    """For a map, the fold of the files that the survey listed."""
    kept: bytes = b""
    """For a map, this peer's own listings from the survey."""


class Surveyed(Struct, frozen=True, gc=False, array_like=True):
    """The value of a survey round: that of the task's own survey, and the files in shared folders."""

    value: bytes
    file_survey: bytes
