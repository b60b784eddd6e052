"""`p2pmr sign`."""

from pathlib import Path

import click

from p2pmr.cli import options, suggestions


@click.command()
@options.bundle
@options.target("Only these peers.")
@options.timeout
@click.option("--map-arg", default="null", metavar="JSON")
@click.option("--reduce-arg", default="null", metavar="JSON")
@click.option("--stream", is_flag=True, help="Sign it for the RPC Stream.")
@options.payload("Sign it for the RPC Send, with the bytes of this file.")
@click.argument("task", shell_complete=suggestions.task)
def sign(
    bundle: str | None,
    on: str | None,
    timeout: float,
    map_arg: str,
    reduce_arg: str,
    stream: bool,
    payload: Path | None,
    task: str,
) -> None:
    """Print a signed request for the RPC `Start`, as JSON. It runs once, and soon expires."""
    import base64
    import json

    from p2pmr import values
    from p2pmr.queries.client import request
    from p2pmr.queries.execution.payload import payload_of
    from p2pmr.queries.trust import bundles

    ask = request.ask_for(
        task,
        values.from_json(map_arg),
        {"on": on, "timeout": timeout, "reduce_arg": values.from_json(reduce_arg)},
        stream,
        payload=payload_of(payload),
    )
    fields = {
        "signed_query": ask.encoded,
        "signature": request.signed(ask, bundles.for_caller(bundles.named(bundle))).signature,
    }
    click.echo(json.dumps({name: base64.b64encode(data).decode() for name, data in fields.items()}))
