"""`p2pmr credentials`."""

import os
import shlex
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options, peer_options
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.common import addresses
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.queries.trust.issuing import Issuer

_MAX_DAYS = 10 * 365
_out = click.option("--out", type=Path, metavar="FILE", help="The file to write. [default: NAME.toml]")
_days = click.option(
    "--days",
    type=click.FloatRange(0, _MAX_DAYS, min_open=True),
    default=_MAX_DAYS,
    metavar="N",
    help="How long it lasts. [default: ten years]",
)
_bundle_settings = peer_options.declare(
    "join",
    "listen",
    "tags",
    "data_dirs",
    "shared_dirs",
    "tasks",
    "allow_exec",
    "config",
    from_environment=False,
)


@click.group()
def credentials() -> None:
    """Make a pool's authority, and issue, renew and revoke what it signs."""


@credentials.command()
def init() -> None:
    """Create a pool's authority in P2PMR_HOME. Keep that folder off the pool's peers, and back it up."""
    from p2pmr.queries.trust import credentials

    existed = credentials.exist()
    click.echo(credentials.ensure())
    click.echo("This home has an authority already." if existed else "Created the authority.", err=True)


@credentials.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["peer", "registrar", "reader", "operator"]),
    default="peer",
    show_default=True,
    help="A registrar is a peer that also enrols invited ones. A reader runs queries. "
    "An operator can also run commands, ship code, start jobs and forget peers.",
)
@_bundle_settings
@_days
@_out
def issue(name: str, role: str, days: float, out: Path | None, **settings: Any) -> None:
    """Write a bundle for one peer or caller: a file with seeds, settings and credentials."""
    _write_bundle(name, role, days, out, settings)


@credentials.command()
@click.argument("name")
@_bundle_settings
@click.option(
    "--hours",
    type=click.FloatRange(0, 24 * _MAX_DAYS, min_open=True),
    default=24,
    show_default=True,
    metavar="N",
    help="How long hosts can enrol with it. Those that have, stay.",
)
@_out
def invite(name: str, hours: float, out: Path | None, **settings: Any) -> None:
    """Write a bundle for any number of peers. Each gets a key, and a name that begins with NAME."""
    _write_bundle(name, "invitation", hours / 24, out, settings)


@credentials.command("list")
@options.as_json
def list_issued(as_json: bool) -> None:
    """List what this authority has issued. `p2pmr members` shows the peers that were invited."""
    from p2pmr.cli import output
    from p2pmr.queries.trust.verifier import spell_time

    issuer = _issuer()
    rows = [
        {
            "name": holder.identity.name,
            "role": holder.identity.role,
            "expires": spell_time(holder.expires),
            "revoked": bool(issuer.verifier.revocation(holder)),
        }
        for holder in issuer.issued()
    ]
    output.show_records(rows, as_json)


@credentials.command()
@query_options("timeout")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def revoke(opts: QueryOptions, names: tuple[str, ...]) -> int:
    """Shut out all that has been issued under these names. Peers that miss it hear it from the others."""
    from p2pmr import values
    from p2pmr.cli import output
    from p2pmr.queries import certificate_admin

    with opts.client() as client:
        revoked = certificate_admin.revoke(client, _issuer(), names, opts.timeout)
    click.echo(f"revoked {'the bundles issued as ' * bool(revoked.problems)}{', '.join(names)}")
    forget = [f"Once `members` shows them dead or stopped: p2pmr forget {shlex.join(revoked.shut_out)}"]
    status = output.show_summary(revoked.result)
    for line in [*(forget if revoked.shut_out else ()), *revoked.notes, *revoked.problems]:
        click.echo(values.printable(line), err=True)
    return status or int(bool(revoked.problems))


@credentials.command()
@query_options("on", "alive", "timeout")
@_days
def renew(opts: QueryOptions, days: float) -> int:
    """Give running peers, and this home, new certificates for the keys that they have."""
    from p2pmr.cli import output
    from p2pmr.queries import certificate_admin

    issuer, life = _issuer(), _life(days)
    issuer.renew_own(life)
    with opts.client() as client:
        result = certificate_admin.renew(
            client, issuer, life, on=opts.on, alive=opts.alive, timeout=opts.timeout
        )
    return output.show_summary(result)


@credentials.command()
@options.bundle
@click.argument("folder", type=Path, default="p2pmr-credentials")
def export(bundle: str | None, folder: Path) -> None:
    """Write ca.pem, client.pem and client.key to FOLDER, for any gRPC client."""
    from p2pmr.queries.trust import bundles, credentials, roles

    paths = [str(path) for path in credentials.export(bundles.for_caller(bundles.named(bundle)), folder)]
    click.echo("\n".join(paths))
    flags = [word for pair in zip(("-cacert", "-cert", "-key"), paths, strict=True) for word in pair]
    call = ["-d", '{"task_name": "count"}', addresses.DEFAULT, "mapreduce.MapReduce/Start"]
    example = shlex.join(["grpcurl", *flags, "-authority", roles.POOL_NAME, *call])
    click.echo(f"The TLS server name is {roles.POOL_NAME}. For example:\n{example}", err=True)


def _issuer() -> "Issuer":
    from p2pmr.common import home
    from p2pmr.queries.trust import credentials
    from p2pmr.queries.trust.issuing import Issuer

    if not credentials.exist():
        raise BadInput(
            f"{home.folder()} has no authority; do this where the pool's was made, "
            "or make one with `p2pmr credentials init`"
        )
    return Issuer()


def _life(days: float) -> timedelta:
    if days != days:
        raise BadInput("a lifetime must be a number")
    return timedelta(days=days)


def _write_bundle(name: str, role: str, days: float, out: Path | None, given: dict[str, Any]) -> None:
    from p2pmr.common import home
    from p2pmr.queries.trust import bundles
    from p2pmr.queries.trust.roles import Identity

    out, settings = out or Path(f"{name}.toml"), peer_options.with_config(given, for_another_host=True)
    if out.exists():
        raise BadInput(f"{out} exists already")
    if not os.access(out.parent, os.W_OK):  # or the authority would list what nobody has
        raise BadInput(f"cannot write {out}: its folder is absent, or not writable")
    issuer = _issuer()
    is_repeat = any(holder.identity.name == name for holder in issuer.in_force())
    bundle = issuer.bundle(Identity(role, name), _life(days), _checked(role, settings))
    home.write_private(out, bundles.text_of(bundle).encode())
    click.echo(out)
    command = "members" if role in ("reader", "operator") else "peer"
    click.echo(
        f"It holds a private key. Where it is to be used: p2pmr {command} --bundle {shlex.quote(out.name)}",
        err=True,
    )
    if is_repeat:
        click.echo(
            f"What was issued as {name} before stays good. To end that, revoke {name} and then issue again.",
            err=True,
        )


def _checked(role: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Check and return a bundle's settings. A mistake would otherwise show only when its host boots."""
    from p2pmr.common import config
    from p2pmr.queries.peer.settings import settings_from

    is_caller = role in ("reader", "operator")
    unfit = settings.keys() - {"join"} if is_caller else settings.keys() & {"bundle", "insecure"}
    if unfit or (unfit := settings.keys() & ({"name", "advertise"} if role == "invitation" else set())):
        raise BadInput(f"a bundle for this role cannot hold the setting {min(unfit)!r}")
    if role == "invitation" and "join" not in settings:
        raise BadInput("an invitation needs --join, with a registrar among the seeds")
    if misplaced := settings.get("tags", {}).keys() & config.NEVER_TAGS:
        raise BadInput(f"a bundle cannot hold the tag {min(misplaced)!r}, which would look like the setting")
    for path in (path for key in ("data_dirs", "shared_dirs", "tasks") for path in settings.get(key, ())):
        if path != path.encode(errors="replace").decode():
            raise BadInput(f"a bundle is UTF-8 text, so it cannot hold the path {path!r}")
    reachable = {"listen": f"0.0.0.0:{addresses.DEFAULT_PORT}"}
    settings_from(reachable | settings | {"data_dirs": (), "shared_dirs": ()})  # those are on another host
    return settings if is_caller else reachable | settings
