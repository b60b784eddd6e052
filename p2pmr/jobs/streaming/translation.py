"""Translates Hadoop's flags and properties into a `JobConfig` and the engine's options."""

import os
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from p2pmr.files import urls
from p2pmr.jobs.options import Options
from p2pmr.jobs.streaming import flags as words
from p2pmr.jobs.streaming.flags import Flags, Usage
from p2pmr.jobs.streaming.job_config import WHOLE_LINE, Cut, JobConfig, KeyRange
from p2pmr.jobs.streaming.properties import BadConfiguration, Properties
from p2pmr.jobs.streaming.shipping import ShippedFiles, local_path

T = TypeVar("T")

_FLAGS_AS_PROPERTIES = {
    "numReduceTasks": "mapreduce.job.reduces",
    "partitioner": "mapred.partitioner.class",
    "inputformat": "mapred.input.format.class",
    "outputformat": "mapred.output.format.class",
    "fs": "fs.defaultFS",
}
_STREAMS = ("stream.map.input", "stream.map.output", "stream.reduce.input", "stream.reduce.output")
_COMPRESS = "mapreduce.output.fileoutputformat.compress"
_CODECS = {"GzipCodec": "gzip", "BZip2Codec": "bzip2", "ZStandardCodec": "zstd"}
_INPUT_FORMATS = {
    "TextInputFormat": "text",
    "KeyValueTextInputFormat": "pairs",
    "NLineInputFormat": "lines",
    "CombineTextInputFormat": "packed",
}


class Translated(NamedTuple):
    config: JobConfig
    options: Options
    shipped_files: ShippedFiles
    inputs: list[str]
    recursive: bool
    output: str
    ignored: list[str]
    """The options that only tune Hadoop."""


def translate(flags: Flags, shipped_files: ShippedFiles, nodes: int = 1) -> Translated:
    """Return the job that the flags describe, and add the files that they name to `shipped_files`."""
    from_flags = [(name, flags.one(flag)) for flag, name in _FLAGS_AS_PROPERTIES.items() if flags.given[flag]]
    if flags.one("io", "text").lower() not in ("text", "keyonlytext"):
        raise BadConfiguration(f"-io {flags.one('io')} is not supported; use text or keyonlytext")
    from_flags += [(name, form) for form in flags.given["io"] for name in _STREAMS]
    given = Properties([*flags.properties, *from_flags])
    urls.refuse_credentials(given.values)
    if urls.scheme_of(local_path(given.text("fs.defaultFS", given.text("fs.default.name")))):
        raise BadConfiguration("fs.defaultFS must be file:///; give each path in an object store as a URL")
    given.text("mapreduce.job.name")
    _choice(given, "mapred.output.format.class", {"TextOutputFormat": None})

    reducers = given.number("mapreduce.job.reduces", 1, 0) * (flags.one("reducer") != "NONE")
    _add_files(shipped_files, flags, given)
    config = _in_text_forms(_config(flags, given, shipped_files, reducers, nodes), given)
    is_compressed = given.flag(_COMPRESS, False)
    if is_compressed and not given.text(f"{_COMPRESS}.codec"):
        raise given.bad(_COMPRESS, f"needs {_COMPRESS}.codec, one of {', '.join(_CODECS)}")
    attempts = [f"mapreduce.{kind}.maxattempts" for kind in ("map", "reduce")]
    options = Options(
        reducers=reducers,
        compress=_choice(given, f"{_COMPRESS}.codec", _CODECS) if is_compressed else None,
        attempts=max((given.number(name, 4, 1) for name in attempts if name in given.values), default=4),
        task_timeout=given.number("mapreduce.task.timeout", 600_000, 0) / 1000,
        memory=flags.one("memory", str(Options.memory)),
        encoding=flags.one("encoding", Options.encoding),
        overwrite=bool(flags.one("overwrite")),
        second_attempts=given.second_attempts() and not flags.one("no-second-attempts"),
        keep_going=bool(flags.one("keep-going")),
        alive=bool(flags.one("alive")),
        peer_wait=flags.seconds("peer-wait", Options.peer_wait),
    )
    inputs = [local_path(pattern) for text in flags.given["input"] for pattern in words.patterns(text)]
    recursive = given.flag("mapreduce.input.fileinputformat.input.dir.recursive", False)
    output = local_path(flags.one("output"))
    return Translated(
        config, options, shipped_files, inputs, recursive, output, flags.ignored + given.ignored()
    )


def _add_files(shipped_files: ShippedFiles, flags: Flags, given: Properties) -> None:
    shipped_files.add([*flags.given["files"], *flags.given["file"], *flags.given["cacheFile"]])
    shipped_files.add(map(given.text, ("mapreduce.job.cache.files", "tmpfiles")))
    shipped_files.add([*flags.given["archives"], *flags.given["cacheArchive"]], unpack=True)
    shipped_files.add(map(given.text, ("mapreduce.job.cache.archives", "tmparchives")), unpack=True)


def _config(
    flags: Flags, given: Properties, shipped_files: ShippedFiles, reducers: int, nodes: int
) -> JobConfig:
    aggregate = flags.one("reducer") == "aggregate"
    mapper = shipped_files.provide_for(_command(flags, "mapper"))
    reducer = shipped_files.provide_for(_command(flags, "reducer")) if reducers and not aggregate else []
    is_built_in = aggregate and flags.one("combiner") == "aggregate"
    combiner = shipped_files.provide_for(_command(flags, "combiner")) if reducers and not is_built_in else []

    input_format = _choice(given, "mapred.input.format.class", _INPUT_FORMATS)
    if not mapper and reducers and input_format != "pairs":
        raise Usage("without a mapper the keys would be byte offsets; give -mapper cat")
    pair_separator = _separator(given, "mapreduce.input.keyvaluelinerecordreader.key.value.separator")
    lines_per_map = given.number("mapreduce.input.lineinputformat.linespermap", 1, 1)
    by_fields = _choice(
        given, "mapred.partitioner.class", {"HashPartitioner": False, "KeyFieldBasedPartitioner": True}
    )
    leading_fields = given.number("num.key.fields.for.partition", 0, 0)
    partition_by = _ranges(given, "mapreduce.partition.keypartitioner.options")
    compares_fields = _choice(
        given,
        "mapreduce.job.output.key.comparator.class",
        {"Text$Comparator": False, "KeyFieldBasedComparator": True},
    )
    sort_by = _ranges(given, "mapreduce.partition.keycomparator.options")
    return JobConfig(
        mapper=mapper,
        combiner=combiner,
        reducer=reducer,
        aggregate=aggregate,
        input_cut=Cut(pair_separator[:1]) if input_format == "pairs" else None,
        sends_key=not given.flag("stream.map.input.ignoreKey", input_format == "text"),
        lines_per_map=lines_per_map if input_format == "lines" else 0,
        packs_files=input_format == "packed",
        maps=given.number("mapreduce.job.maps", 0, 0),
        least_split=given.number("mapreduce.input.fileinputformat.split.minsize", 0, 0),
        nodes=nodes,
        map_input_separator=os.fsencode(given.text("stream.map.input.field.separator", "\t")),
        map_output=_cut(given, "map"),
        reduce_input_separator=os.fsencode(given.text("stream.reduce.input.field.separator", "\t")),
        reduce_output=_cut(given, "reduce"),
        output_separator=os.fsencode(given.text("mapreduce.output.textoutputformat.separator", "\t")),
        output_is_verbatim=_is_key_only(given, "stream.reduce.output"),
        lazy_output=bool(flags.one("lazyOutput")),
        field_separator=_separator(given, "mapreduce.map.output.key.field.separator"),
        partitioner="fields" if by_fields else "hash",
        partition_by=[KeyRange(last_field=leading_fields)] if leading_fields else partition_by,
        sort_by=sort_by if compares_fields else [],
        shipped=list(shipped_files.files),
        unshipped=shipped_files.unshipped,
        environment=dict(words.assignment("-cmdenv", text) for text in flags.given["cmdenv"]),
        properties=given.values,
        exit_status_counts=given.flag("stream.non.zero.exit.is.failure", True),
        reporter_prefix=os.fsencode(given.text("stream.stderr.reporter.prefix", "reporter:")),
    )


def _in_text_forms(config: JobConfig, given: Properties) -> JobConfig:
    """Return the configuration with `keyonlytext` applied to each stream that asks for it."""
    if _is_key_only(given, "stream.map.input"):
        config = replace(config, sends_key=True, map_input_separator=None)
    if _is_key_only(given, "stream.map.output") and config.mapper:
        if config.aggregate:
            raise given.bad("stream.map.output", "leaves no values to aggregate")
        if config.combiner and not config.output_is_verbatim:
            raise given.bad("stream.map.output", "with a combiner needs stream.reduce.output=keyonlytext")
        # Hadoop leaves a missing value out of the output, and spells it so for a script.
        config = replace(
            config,
            map_output=WHOLE_LINE,
            reduce_input_separator=(config.reduce_input_separator or b"") + b"(null)",
            reduce_output=WHOLE_LINE if config.combiner else config.reduce_output,
            output_separator=config.output_separator if config.reducer else b"",
        )
    if _is_key_only(given, "stream.reduce.input"):
        config = replace(config, reduce_input_separator=None)
    return config


def _is_key_only(given: Properties, name: str) -> bool:
    form = given.text(name, "text").strip().lower()
    if form not in ("text", "keyonlytext"):
        raise given.bad(name, "is not supported; use text or keyonlytext")
    return form == "keyonlytext"


def _command(flags: Flags, role: str) -> list[str]:
    text = flags.one(role)
    if text.startswith("org.apache.") or text == "aggregate":
        if _class_name(text) != ("IdentityMapper" if role == "mapper" else "IdentityReducer"):
            raise BadConfiguration(f"-{role} {text} is not supported: it is a Java class, not a command")
        return []
    if flags.given[role] and not words.command(text):
        raise Usage(f"-{role} needs a command")
    return words.command(text)


def _class_name(text: str) -> str:
    return text.rpartition(".")[2] if text.startswith("org.apache.hadoop.") else text


def _choice(given: Properties, name: str, meanings: Mapping[str, T]) -> T:
    """Return the meaning of a property's value. The first of `meanings` is the default."""
    chosen = _class_name(given.text(name, next(iter(meanings))).strip())
    if chosen not in meanings:
        raise given.bad(name, f"is not supported; use {' or '.join(meanings)}")
    return meanings[chosen]


def _separator(given: Properties, name: str) -> bytes:
    if not (text := given.text(name, "\t")):
        raise given.bad(name, "must not be empty")
    return os.fsencode(text)


def _cut(given: Properties, role: str) -> Cut:
    fields = min(given.number(f"stream.num.{role}.output.key.fields", 1, 1), 1 << 30)
    return Cut(_separator(given, f"stream.{role}.output.field.separator"), fields)


def _ranges(given: Properties, name: str) -> list[KeyRange]:
    try:
        return words.key_ranges(given.text(name))
    except ValueError as error:
        raise given.bad(name, str(error)) from None
