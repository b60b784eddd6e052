"""`p2pmr doctor`."""

from typing import Any

import click

from p2pmr.cli import options, peer_options


@click.command()
@peer_options.declare()
@options.as_json
def doctor(as_json: bool, **given: Any) -> int:
    """Explain why a peer cannot join or be reached. Give it the options of `p2pmr peer`, on the same host."""
    import asyncio

    from p2pmr.cli import output
    from p2pmr.queries.peer import doctor

    findings = asyncio.run(doctor.examine(peer_options.with_config(given)))
    if as_json:
        output.show_json([finding._asdict() for finding in findings])
    else:
        for finding in findings:
            output.say(f"{finding.verdict:8}{finding.topic:12}{finding.text}")
    return int(any(finding.verdict == "problem" for finding in findings))
