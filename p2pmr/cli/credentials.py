"""`p2pmr credentials`."""

import shlex
from pathlib import Path

import click


@click.group()
def credentials() -> None:
    """Credentials for other hosts and other tools. This host's own are made on first use."""


@credentials.command()
@click.argument("host")
@click.option("--out", type=Path, metavar="DIR", help="The folder to write. [default: HOST]")
@click.option(
    "--role",
    type=click.Choice(["reader", "operator"]),
    default="reader",
    show_default=True,
    help="What callers on that host may do. A reader runs queries; "
    "an operator can also run commands, ship code and forget peers.",
)
def issue(host: str, out: Path | None, role: str) -> None:
    """Write credentials for HOST to a folder. Copy it there, and install it or make it P2PMR_HOME."""
    from p2pmr.trust import credentials, roles

    out = out or Path(host)
    credentials.issue(host, roles.Role(role), out)
    click.echo(out)
    click.echo(
        f"Copy it to {host}, and there run: p2pmr credentials install {shlex.quote(out.name)}", err=True
    )


@credentials.command()
@click.argument("folder", type=Path)
def install(folder: Path) -> None:
    """Use the issued credentials in FOLDER on this host."""
    from p2pmr.trust import credentials

    backup = credentials.install(folder)
    click.echo(f"installed; the earlier credentials are now in {backup}" if backup else "installed", err=True)


@credentials.command()
@click.argument("folder", type=Path, default="p2pmr-credentials")
def export(folder: Path) -> None:
    """Write ca.pem, client.pem and client.key to FOLDER, for any gRPC client."""
    from p2pmr import addresses
    from p2pmr.trust import credentials, roles

    paths = [str(path) for path in credentials.export(folder)]
    click.echo("\n".join(paths))
    flags = [word for pair in zip(("-cacert", "-cert", "-key"), paths, strict=True) for word in pair]
    call = ["-d", '{"task_name": "count"}', addresses.DEFAULT, "mapreduce.MapReduce/Start"]
    example = shlex.join(["grpcurl", *flags, "-authority", roles.POOL_NAME, *call])
    click.echo(f"The TLS server name is {roles.POOL_NAME}. For example:\n{example}", err=True)
