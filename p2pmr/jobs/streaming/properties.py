"""Hadoop's `-D` properties: their old and new names, which of them count here, and how scripts see them."""

import re
from collections.abc import Iterable, Mapping

from p2pmr.errors import BadInput


class BadConfiguration(BadInput):
    exit_status = 3


_NEW_NAMES = {
    "key.value.separator.in.input.line": "mapreduce.input.keyvaluelinerecordreader.key.value.separator",
    "map.input.file": "mapreduce.map.input.file",
    "map.input.length": "mapreduce.map.input.length",
    "map.input.start": "mapreduce.map.input.start",
    "map.output.key.field.separator": "mapreduce.map.output.key.field.separator",
    "mapred.cache.archives": "mapreduce.job.cache.archives",
    "mapred.cache.files": "mapreduce.job.cache.files",
    "mapred.input.dir.recursive": "mapreduce.input.fileinputformat.input.dir.recursive",
    "mapred.job.id": "mapreduce.job.id",
    "mapred.job.name": "mapreduce.job.name",
    "mapred.line.input.format.linespermap": "mapreduce.input.lineinputformat.linespermap",
    "mapred.map.max.attempts": "mapreduce.map.maxattempts",
    "mapred.map.tasks": "mapreduce.job.maps",
    "mapred.map.tasks.speculative.execution": "mapreduce.map.speculative",
    "mapred.min.split.size": "mapreduce.input.fileinputformat.split.minsize",
    "mapred.output.compress": "mapreduce.output.fileoutputformat.compress",
    "mapred.output.compression.codec": "mapreduce.output.fileoutputformat.compress.codec",
    "mapred.output.dir": "mapreduce.output.fileoutputformat.outputdir",
    "mapred.output.key.comparator.class": "mapreduce.job.output.key.comparator.class",
    "mapred.reduce.max.attempts": "mapreduce.reduce.maxattempts",
    "mapred.reduce.tasks": "mapreduce.job.reduces",
    "mapred.reduce.tasks.speculative.execution": "mapreduce.reduce.speculative",
    "mapred.task.id": "mapreduce.task.attempt.id",
    "mapred.task.is.map": "mapreduce.task.ismap",
    "mapred.task.partition": "mapreduce.task.partition",
    "mapred.task.timeout": "mapreduce.task.timeout",
    "mapred.text.key.comparator.options": "mapreduce.partition.keycomparator.options",
    "mapred.text.key.partitioner.options": "mapreduce.partition.keypartitioner.options",
    "mapred.textoutputformat.separator": "mapreduce.output.textoutputformat.separator",
    "mapred.tip.id": "mapreduce.task.id",
    "mapred.work.output.dir": "mapreduce.task.output.dir",
}
_OLD_NAMES = {new: old for old, new in _NEW_NAMES.items()}
_HADOOPS = re.compile(r"(mapred|mapreduce|yarn|dfs|fs|io|ipc|hadoop|net|topology|tez|tmpjars)(\..*)?")
_JAVAS = re.compile(r"(env|user|java|os|file|line|path)\.")
# The rest of Hadoop's own properties leave the result as it is.
_CHANGES_THE_RESULT = re.compile(
    r"""stream\..* | textinputformat\..* | aggregate\..* | aggregator\..* | .*\.fieldsel\..*
    | (mapred|mapreduce)\.(
        (?!.*(shuffle|collector|calculator|process-tree|committer)) .*class
        | .*(skip|failures\.(max)?percent|pathFilter|groupfn|line\.maxlength|maxlength|basename|\.env).*
        | .*(totalorder|binarypartitioner|multipleinputs|multipleoutputs|nonrecursive|inputdir).*
        | input\.dir | data\.field\.separator
    ) | (map|reduce)\.output\.key\.value\.fields\.spec""",
    re.VERBOSE,
)
_HARMLESS = re.compile(
    r"""stream\.(minRecWrittenToEnableSkip_ | tmpdir | joindelay\.milli | verbose | numinputspecs
    | num\.reduce\.output\.fields  # as Hadoop's guide spells it, though Hadoop never reads it
    )""",
    re.VERBOSE,
)


def new_name(name: str) -> str:
    return _NEW_NAMES.get(name, name)


def names_of(name: str) -> list[str]:
    """Return a property's new name, and its old one if it has one."""
    new = new_name(name)
    return [new, _OLD_NAMES[new]] if new in _OLD_NAMES else [new]


def exported(properties: Mapping[str, str]) -> dict[str, str]:
    """Return the properties as environment variables, under their new and old names."""
    return {
        re.sub("[^A-Za-z0-9]", "_", each): value
        for name, value in properties.items()
        for each in names_of(name)
    }


class Properties:
    """A job's properties. It remembers which were read, so that no other is passed over in silence."""

    def __init__(self, given: Iterable[tuple[str, str]]) -> None:
        self.values: dict[str, str] = {}
        self._as_written: dict[str, str] = {}
        self._asked: set[str] = set()
        for name, value in given:
            self.values[new_name(name)], self._as_written[new_name(name)] = value, name

    def text(self, name: str, default: str = "") -> str:
        self._asked.add(name)
        return self.values.get(name, default)

    def number(self, name: str, default: int, least: int) -> int:
        text = self.text(name, str(default)).strip()
        if not (re.fullmatch(r"[+-]?\d{1,18}", text) and int(text) >= least):
            raise self.bad(name, f"must be a whole number, {least} or more")
        return int(text)

    def flag(self, name: str, default: bool) -> bool:
        text = self.text(name, str(default)).strip().lower()
        if text not in ("true", "false"):
            raise self.bad(name, "must be true or false")
        return text == "true"

    def second_attempts(self) -> bool:
        """Return whether slow tasks get second attempts. Either of Hadoop's switches turns them all off."""
        return False not in [self.flag(f"mapreduce.{kind}.speculative", True) for kind in ("map", "reduce")]

    def bad(self, name: str, problem: str) -> BadConfiguration:
        return BadConfiguration(f"{self._as_written.get(name, name)}={self.values.get(name, '')} {problem}")

    def ignored(self) -> list[str]:
        """Return Hadoop's own properties that were never read. Raises if one would change the result."""
        left = [name for name in self.values if name not in self._asked]
        for name in left:
            if _CHANGES_THE_RESULT.fullmatch(name) and not _HARMLESS.fullmatch(name):
                raise self.bad(name, "is not supported, and the result would differ without it")
        tuning = [name for name in left if _HADOOPS.fullmatch(name) or _HARMLESS.fullmatch(name)]
        for name in sorted(self.values.keys() - {*tuning, "mapreduce.job.name"}):
            for inner in re.findall(r"\$\{([^}$ ]+)\}", self.values[name]):
                if new_name(inner) in self.values or _HADOOPS.fullmatch(inner) or _JAVAS.match(inner):
                    raise self.bad(name, f"has ${{{inner}}}, which only Hadoop expands; write out its value")
        return [self._as_written[name] for name in tuning]
