"""`p2pmr simulate`."""

import click

from p2pmr.cli import options


@click.command()
@click.option("--peers", default=1000, show_default=True, help="The size of the pool.")
@click.option("--fanout", type=int, help="Children per peer. [default: 4 to 8, as peers choose]")
@click.option(
    "--latency", default=1.0, show_default=True, metavar="MS", help="One way, between any two peers."
)
@click.option(
    "--failure-rate", default=0.0, help="The share of peers that fail just before the query, as in 0.01."
)
@click.option(
    "--silent", is_flag=True, help="Failed peers fall silent, as on a power cut, instead of being killed."
)
@click.option("--seed", default=0, show_default=True, help="The same seed gives the same run.")
@click.option(
    "--trials",
    type=click.IntRange(min=1),
    metavar="N",
    help="Instead, check the promises under random faults on N seeds. With 1, tell what happens.",
)
@options.as_json
def simulate(
    peers: int,
    fanout: int | None,
    latency: float,
    failure_rate: float,
    silent: bool,
    seed: int,
    trials: int | None,
    as_json: bool,
) -> int:
    """Size a pool before building it. The real protocol runs on a fake clock and network."""
    from p2pmr.cli import output

    if trials:
        figures = _check(range(seed, seed + trials))
    else:
        from p2pmr.queries.simulation import sizing

        figures = sizing.size(peers, fanout, latency / 1000, failure_rate, silent, seed)._asdict()
    if as_json:
        output.show_json(figures)
    else:
        output.show_table([], [[name.replace("_", " "), figure] for name, figure in figures.items()])
    return int(bool(figures.get("broken_seeds")))


def _check(seeds: range) -> dict[str, object]:
    from p2pmr.queries.simulation import trial

    queries, broken = 0, []
    for report in map(trial.run, seeds):
        queries += report.queries
        if len(seeds) == 1:
            click.echo("\n".join(report.story), err=True)
        if report.broken:
            broken.append(report.seed)
            click.echo("\n".join(f"seed {report.seed}: {what}" for what in report.broken), err=True)
    return {"seeds": len(seeds), "queries": queries, "broken_seeds": broken}
