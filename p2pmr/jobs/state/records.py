"""The records of a job's definition and results. `FORMAT` changes whenever old code would misread it.

Records of every earlier version are still read, so a new field needs a default that suits them.
"""

import hashlib
from typing import Any, Literal, TypeVar, get_args

import msgspec
from msgspec import UNSET, Struct, UnsetType

from p2pmr.common.formats import check_version
from p2pmr.errors import StoreError
from p2pmr.files.access import Access
from p2pmr.files.file import File
from p2pmr.files.shared.folders import Folder

FORMAT = 2
SKIPPED = ("p2pmr", "skipped records")
"""The group and name of the counter for --skip-bad-records."""
T = TypeVar("T")

State = Literal["running", "done", "partial", "failed", "cancelled"]
LogFormat = Literal["access", "syslog", "logfmt", "regex", "entries"]
LOG_FORMATS = get_args(LogFormat)
UNTYPED_LOGS = ("logfmt", "regex")
"""Their types follow from the values."""
InputFormat = Literal["lines", "files", "bytes", "jsonl", "csv", "parquet", "blocks", "auto", LogFormat]
DateOrder = Literal["dmy", "mdy", "ymd"]
OutputFormat = Literal["text", "csv", "jsonl", "parquet"]
Compression = Literal["gzip", "bzip2", "zstd"]


class LogOptions(Struct, frozen=True, kw_only=True):
    """How a log is read as rows."""

    log_format: str | None = None
    pattern: str | None = None
    zone: str | None = None
    date_order: DateOrder | None = None
    names: tuple[str, ...] = ()
    """The columns that the job wants, if not all."""
    columns: bytes = b""
    """The schema of all the job's rows, where the types follow from the values."""


class Settings(Struct, frozen=True, kw_only=True):
    """The options that shape a job's result."""

    input_format: InputFormat = "lines"
    encoding: str = "utf-8"
    delimiter: str | None = None
    skip_bad_records: bool = False
    format: OutputFormat = "text"
    compress: Compression | None = None
    seed: int = 0
    args: bytes = b"\x80"
    log: LogOptions | UnsetType = UNSET
    """Unset, it is not encoded, so other jobs keep the fingerprints that they had."""

    @property
    def table_format(self) -> str:
        """The format of rows. Plain text has no columns, so JSON Lines stands in for it."""
        return "jsonl" if self.format == "text" else self.format


class Limits(Struct, frozen=True, kw_only=True):
    """The options that a resumed job may change."""

    memory: int = 512 << 20
    attempts: int = 3
    task_timeout: float = 600.0
    overwrite: bool = False
    second_attempts: bool = True
    keep_going: bool = False
    alive: bool = False
    peer_wait: float = 60.0


class PoolRequest(Struct, frozen=True):
    """What each peer is asked to list."""

    patterns: tuple[str, ...]
    exclude: tuple[str, ...]
    settings: Settings
    lines_per_task: int
    known: "tuple[Piece, ...]" = ()
    """Files that were listed before. Those that have not changed are left out."""


class PoolInput(Struct, frozen=True):
    """Which peers are in a job over their own files."""

    request: PoolRequest
    on: str | None
    peers: list[str]
    """For each of the first maps, the peer that must do it, or "" if any worker can."""
    unlisted: dict[str, str]
    """Why each of these peers has not listed its files. One task with no pieces stands for it."""
    left_out: dict[str, str]
    """Why --alive left each of these peers out."""
    folders: dict[str, tuple[Folder, ...]] = {}
    """The served folders that hold each peer's files."""


class HostPeer(Struct, frozen=True):
    """The peer under which a worker runs, and what it serves."""

    name: str
    access: Access


class Variables(Struct, frozen=True):
    """The variables of a class's helper modules, as the program that submitted it had them."""

    pickled: bytes
    versions: dict[str, bytes]
    """A hash of each group of them, by the name of one."""


class Code(Struct, frozen=True, kw_only=True):
    """A job's program as it was when submitted."""

    kind: Literal["installed", "file", "pickle"]
    name: str
    path: bytes = b""
    body: bytes = b""
    digest: bytes = b""
    """A hash that replaces a pickled body and its variables when jobs are compared."""
    modules: dict[bytes, bytes] = {}
    """Helper modules, by their path in `root`."""
    root: bytes = b""
    borrowed: dict[bytes, tuple[int, int]] = {}
    """The size and checksum of each imported file that is neither copied nor installed, by path."""
    spares: dict[bytes, bytes] = {}
    """Their content by module path, for a host that lacks them."""
    packages: list[str] = []
    """The modules that it imports from installed packages."""
    variables: Variables | UnsetType = UNSET
    """Unset, it is not encoded, so other jobs keep the fingerprints that they had."""

    @property
    def comparable(self) -> "Code":
        """The code without the bytes that differ between processes."""
        return msgspec.structs.replace(self, body=self.digest or self.body, spares={}, variables=UNSET)


class Blob(Struct, frozen=True, array_like=True):
    """A whole file in the file store."""

    name: str
    size: int
    checksum: int


class Stage(Struct, frozen=True):
    """The map tasks or the reduce tasks of one step, or the one task that publishes the output."""

    kind: Literal["map", "reduce", "publish"]
    step: int
    tasks: int
    partitions: int = 0
    """The number of partitions in the step's shuffle, or 0 if it has none."""
    ranged: bool = False
    """Partitions are ranges of keys, not hashes."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.step + 1}" if self.step else self.kind


class Spec(Struct, frozen=True, kw_only=True):
    """The definition of a job, which is stored at its submission. A retry stores a revision of it."""

    version: int = FORMAT
    """The format at which the job was submitted."""
    id: str
    created: float
    fingerprint: str
    """A hash of the code, side files, settings and inputs. Only jobs that agree in it share work."""
    code: Code
    side_files: dict[bytes, Blob]
    settings: Settings
    stages: list[Stage]
    output: bytes
    files_url: bytes
    cwd: bytes
    python_path: list[bytes]
    attended: bool
    """Whether its submitter waits for it, as `job run` does and `job submit` does not."""
    side_digests: dict[bytes, bytes] = {}
    """Each side file's SHA-256, so that a hash of the spec covers the side files too."""
    notes: list[str] = []
    """Sentences on what was left out of its input."""
    host: str = ""
    """Where it was submitted."""
    installed: list[str] = []
    """The packages that were installed there, if the code imports any."""
    imports: list[str] | None = None
    """The modules of those packages that a worker must have. Format 1 did not note them."""
    added_path: tuple[list[bytes], list[bytes]] = msgspec.field(default_factory=lambda: ([], []))
    """The folders that the job's file puts before and after Python's own."""
    python: str = ""
    """The submitter's minor version."""
    side_folders: list[bytes] = []
    revision: str = ""
    """Names the retry that stored this spec. The fields below are what a retry must know."""
    module: str = ""
    """The module of the job's class."""
    is_low_level: bool = False
    given_args: list[str] | None = None
    """The arguments that are not the class's defaults."""
    side_paths: dict[bytes, bytes] | None = None
    """Where each side file came from, but for those that the class names."""
    layout: bytes = b""
    """A hash of all in the class that decided the stages."""
    csv_headers: dict[str, tuple[str, ...]] = {}
    """The header of the first CSV file, here and on each peer, by the file's name in messages."""
    shuffles: list[bytes] = []
    """For each step, a hash of what decides the form of its shuffle's rows."""
    partition_by: tuple[str, ...] = ()
    """The columns that become Hive's folders."""
    pool: PoolInput | None = None

    @property
    def is_map(self) -> bool:
        """Whether it is a call of `p2pmr.map`, which has one stage and publishes nothing."""
        return self.stages[-1].kind != "publish"


class Piece(Struct, frozen=True, array_like=True):
    """Part of an input file: bytes, or row groups of Parquet, from `start` to `end`."""

    file: File
    modified: int
    tail_checksum: int
    start: int = 0
    end: int | None = None
    lines: tuple[int, int] | None = None
    """Only these lines, of a file that cannot be cut by bytes."""
    one_line_records: bool = True
    folder_columns: tuple[tuple[str, str | None, str], ...] = ()
    """The name, the text and the type of each of Hive's folder columns, settled from all the job's files."""
    format: InputFormat | None = None
    """Its own format, where the job's inputs differ."""
    schema: bytes | None = None
    """For a part of another job's output: the schema of that table, or nothing if the part has pairs."""
    peer: str = ""
    """The peer on whose disk it lies. No other host may look for it, since its path may mean another file."""
    weight: int = 0
    """About how many bytes it has, if its peer has cut it already."""
    header: tuple[str, ...] = ()
    """The names of its columns, if it is the first CSV file of a listing."""


class MapInput(Struct, frozen=True, array_like=True):
    pieces: list[Piece] = []
    items: bytes | None = None
    """An encoded part of a Python list, for a job that reads no files."""
    first_item: int = 0
    peer: str = ""
    """The peer of all its pieces."""

    def only(self, paths: frozenset[bytes] | None) -> "MapInput":
        """Return the input with only the files at these paths, or with None all of it."""
        pieces = [piece for piece in self.pieces if paths is None or piece.file.path in paths]
        return msgspec.structs.replace(self, pieces=pieces)


class Segment(Struct, frozen=True, array_like=True):
    """A file of blocks. Its index, at the end, has the partition, count and checksum of each."""

    name: str
    index_start: int
    index_size: int
    index_checksum: int
    rows: int
    samples: list[bytes] = []


class Opened(Struct, frozen=True, array_like=True):
    """A file that the job's code opened or ran by itself."""

    host: str
    path: bytes
    stamp: str
    """A fingerprint of its content. Empty if the job wrote it."""


class Written(Struct, frozen=True, array_like=True):
    """The rows that a task wrote to the output, whose name is empty, or to a side output."""

    name: str
    schema: bytes
    files: dict[str, Blob]
    """By Hive's folder, which is empty or ends in a slash."""


class Published(Struct, frozen=True, array_like=True):
    """A table in the output."""

    name: str
    schema: bytes
    parts: list[str]


class FailedTask(Struct, frozen=True):
    """A task that a job with --keep-going has given up."""

    stage: int
    task: int
    title: str
    """Its name, and for the first maps its input."""
    error: str
    """Empty if it only lacked its input, since the task before it failed."""
    is_file: bool = False
    """Only the file in its title was given up, and the task's other files were mapped."""

    @property
    def cause(self) -> str:
        """The error in one line: the record that it names first, if any, and its last line."""
        first, *rest = self.error.strip().splitlines() or [""]
        where = f"{first} " if rest and first.endswith(":") and not first.startswith("Traceback") else ""
        return (where + (rest or [first])[-1].strip())[:500]


class Commit(Struct, kw_only=True):
    """The result of an attempt. The first one that is stored for a task in a phase wins."""

    version: int = FORMAT
    """The format of the code that made it, which in a resumed job may be later than the spec's."""
    attempt: str
    basis: bytes = b""
    """A hash of the commits that it read."""
    segments: list[Segment] = []
    part: Blob | None = None
    schema: bytes = b""
    """The schema of a Parquet part."""
    has_pairs: bool = False
    """Whether it gave pairs to the output, which must then get no rows."""
    tables: list[Written] = []
    published: list[Published] = []
    stamp: int | None = None
    """Tells the output that was published from a later one in the same place."""
    input_stamp: int | None = None
    input_checksum: int | None = None
    """With `input_stamp`, tells whether what a map task read was edited later."""
    only: frozenset[bytes] | None = None
    """The paths of the files that it read, if it left some out."""
    used_columns: frozenset[str] | None = None
    """The only columns that the mapper uses, and so all that the checksum covers in a Parquet file."""
    records_in: int = 0
    records_failed: int = 0
    """Those of `records_in` on which the mapper raised, and which were skipped."""
    records_out: int = 0
    rows_in: int = 0
    seconds: float = 0.0
    counters: dict[str, dict[str, int | float]] = {}
    timers: dict[str, float] = {}
    opened: list[Opened] = []
    """The files that the job's code opened. They are stored apart from the commit."""
    failed: FailedTask | None = None
    """Stands in place of a result."""
    left_out: list[FailedTask] = []
    """The files of the task that its result lacks."""

    @property
    def failures(self) -> list[FailedTask]:
        """What was given up: the task, some of its files, or nothing."""
        return [self.failed] if self.failed else self.left_out


def dump(record: Any) -> bytes:
    return bytes([FORMAT]) + msgspec.msgpack.encode(record)


def load(data: bytes, kind: type[T]) -> T:
    check_version("a stored record", data[0] if data else None, FORMAT, StoreError)
    try:
        record = msgspec.msgpack.decode(memoryview(data)[1:], type=kind)
    except msgspec.DecodeError as error:
        raise StoreError(f"a stored record is damaged: {error}") from None
    if data[0] == 1 and isinstance(record, Spec | Commit):  # these had no such field
        return msgspec.structs.replace(record, version=1)
    return record


def digest(value: Any) -> bytes:
    """Return a SHA-256 that is the same at every format, so that stored digests still match."""
    return hashlib.sha256(b"\x01" + msgspec.msgpack.encode(value)).digest()
