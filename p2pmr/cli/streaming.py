"""`p2pmr streaming`."""

from typing import TYPE_CHECKING

import click

from p2pmr.cli.job_following import run_and_exit
from p2pmr.errors import Error, JobFailed

if TYPE_CHECKING:
    from p2pmr.jobs.handle import JobHandle

_OUTPUT_EXISTS, _CANNOT_LAUNCH = 4, 5


@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("words", metavar="-input PATH -output FOLDER -mapper COMMAND ...", nargs=-1, type=str)
def streaming(words: tuple[str, ...]) -> int:
    """Run a Hadoop Streaming command line, in place of `hadoop jar hadoop-streaming.jar`.

    \b
      -input PATH...        Files, folders or globs, or pool:PATH. May repeat.
      -output FOLDER        Must not exist.
      -mapper COMMAND       Runs with no shell, as do the next two.
      -combiner COMMAND
      -reducer COMMAND      Or NONE, or aggregate.
      -numReduceTasks N     [default: 1]
      -partitioner CLASS    HashPartitioner or KeyFieldBasedPartitioner.
      -inputformat CLASS    TextInputFormat, KeyValueTextInputFormat, NLineInputFormat
                            or CombineTextInputFormat.
      -files LIST           PATH[#NAME],... for the working directory.
      -archives LIST        The same, unpacked.
      -cmdenv NAME=VALUE    For the scripts' environment. May repeat.
      -D NAME=VALUE         A Hadoop property, by its old or new name. May repeat.
      -lazyOutput           Leave out empty parts.
      -background           Print the job's id and return while it runs.
      --workers, --memory, --store, --encoding, --overwrite, --keep-going,
      --no-second-attempts, --engine, --address, --on, --bundle, --alive,
      --peer-wait: as for `p2pmr job run`.

    Exit status: 1 failed job or bad usage; 3 bad configuration; 4 the output exists; 5 other launch errors.
    """
    from p2pmr.jobs.publishing.publish import OutputExists
    from p2pmr.jobs.streaming.flags import Usage
    from p2pmr.jobs.streaming.properties import BadConfiguration

    if words and words[0] in ("-h", "-help", "-info"):
        click.echo(click.get_current_context().get_help())
        return 0
    try:
        return _run(words)
    except Error as error:
        if not isinstance(error, Usage | BadConfiguration | JobFailed):
            error.exit_status = _OUTPUT_EXISTS if isinstance(error, OutputExists) else _CANNOT_LAUNCH
        raise


def _run(words: tuple[str, ...]) -> int:
    from p2pmr.jobs import launch
    from p2pmr.jobs.stores import open_stores
    from p2pmr.jobs.streaming import flags
    from p2pmr.jobs.workers.engine import Placement
    from p2pmr.values import printable

    given = flags.parse(words)
    count, in_background = given.one("workers"), bool(given.one("background"))
    if count and not count.isdecimal():
        raise flags.Usage(f"--workers must be a whole number, not {count!r}")
    workers = int(count) if count else None
    addresses, on = given.given["address"] + given.given["peer"], given.one("on") or None
    placement = Placement(given.one("engine") or None, workers, addresses, on, given.one("bundle") or None)
    placement = placement.reading(path for text in given.given["input"] for path in flags.patterns(text))

    def submit() -> "JobHandle":
        from p2pmr.jobs.streaming import shipping, submitting, translation

        translated = translation.translate(given, shipping.ShippedFiles())
        if translated.ignored:
            click.echo(
                printable(f"ignored, as they only tune Hadoop: {', '.join(translated.ignored)}"), err=True
            )
        stores = open_stores(given.one("store"))
        handle, note = submitting.start(translated, stores, attended=not in_background)
        if note:
            click.echo(note, err=True)
        return handle

    if not in_background:
        run_and_exit(placement, submit, as_json=False)
    click.echo(launch.start(placement, submit, also_locally=True).id)
    return 0
