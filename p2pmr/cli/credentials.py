"""`p2pmr credentials`."""

import os
import shlex
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from p2pmr.cli import options, peer_options, suggestions
from p2pmr.cli.query_options import QueryOptions, query_options
from p2pmr.common import addresses
from p2pmr.errors import BadInput

if TYPE_CHECKING:
    from p2pmr.queries.trust.issuing import Issuer

_MAX_DAYS = 10 * 365
_MAX_SEEDS = 8
_out = click.option("--out", type=Path, metavar="FILE", help="The file to write. [default: NAME.toml]")
_days = click.option(
    "--days",
    type=click.FloatRange(0, _MAX_DAYS, min_open=True),
    default=_MAX_DAYS,
    metavar="N",
    help="How long it lasts. [default: ten years]",
)
_confined = click.option(
    "--confined",
    is_flag=True,
    help="Make the key good for the peer's own files only, so that limited operators may run code on it.",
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
    """Make a pool's authority, and issue, renew, replace and revoke what it signs."""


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
@click.option(
    "--on",
    "scope",
    metavar="TARGET",
    multiple=True,
    help="Limit a reader or an operator to the peers whose certificates match this target.",
)
@_confined
@_bundle_settings
@_days
@_out
def issue(
    name: str,
    role: str,
    scope: tuple[str, ...],
    confined: bool,
    days: float,
    out: Path | None,
    **settings: Any,
) -> None:
    """Write a bundle for one peer or caller: a file with seeds, settings and credentials."""
    if scope and role not in ("reader", "operator"):
        raise BadInput("--on limits a reader or an operator; give --role")
    if not all(term.strip() for term in scope):
        raise BadInput("the target is empty; leave out --on for credentials with no limit")
    if confined and role != "peer":
        raise BadInput(f"--confined is for a peer, not for the role {role}")
    _write_bundle(name, role, days, out, settings, ",".join(scope), confined)


@credentials.command()
@click.argument("name")
@_confined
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
def invite(name: str, confined: bool, hours: float, out: Path | None, **settings: Any) -> None:
    """Write a bundle for any number of peers. Each gets a key, and a name that begins with NAME."""
    _write_bundle(name, "invitation", hours / 24, out, settings, "", confined)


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
            "on": holder.claims.scope,
            "tags": " ".join(map("=".join, holder.claims.tags)),
            "confined": holder.claims.confined,
        }
        for holder in issuer.issued()
    ]
    output.show_records(rows, as_json)


@credentials.command()
@query_options("timeout")
@click.argument("names", metavar="NAME...", nargs=-1, required=True, shell_complete=suggestions.issued_name)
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
@query_options("on", "alive", "timeout")
@click.option("--authority", is_flag=True, help="First replace the authority's key, and this home's own.")
@click.option("--tag", "tags", multiple=True, metavar="K=V", help="Add a tag to the new certificates.")
@_confined
def rotate(opts: QueryOptions, authority: bool, tags: tuple[str, ...], confined: bool) -> int:
    """Have running peers make new keys and switch to them. The old ones stay good until `retire`."""
    from p2pmr.cli import output
    from p2pmr.queries import key_admin

    if bad := [tag for tag in tags if not all(tag.partition("=")[:2])]:
        raise BadInput(f"a tag is written K=V, not {bad[0]!r}")
    if (tags or confined) and opts.on is None:
        raise BadInput("--tag and --confined need --on, to say which peers")
    change = key_admin.Change(dict(tag.partition("=")[::2] for tag in tags), confined, authority)
    with opts.client() as client:
        result = key_admin.rotate(
            client, _issuer(), change, on=opts.on, alive=opts.alive, timeout=opts.timeout
        )
    status = output.show_summary(result)
    first = "Issue new bundles to callers, and new invitations. Then" if authority else "Next"
    if result.answered and (authority or not confined):
        click.echo(f"{first} end the old keys with `p2pmr credentials retire`.", err=True)
    return status


@credentials.command()
@query_options("timeout")
@click.option("--force", is_flag=True, help="Retire them even if that cuts someone off.")
@click.argument("names", metavar="[NAME...]", nargs=-1, shell_complete=suggestions.issued_name)
def retire(opts: QueryOptions, names: tuple[str, ...], force: bool) -> int:
    """End the keys that have been replaced, or only those of these names, if nobody still needs them."""
    from p2pmr import values
    from p2pmr.cli import output
    from p2pmr.queries import key_admin

    with opts.client() as client:
        retired = key_admin.retire(client, _issuer(), names, force, opts.timeout)
    for line in retired.notes:
        click.echo(values.printable(line), err=True)
    if retired.result is None:
        click.echo("Nothing was retired. Mend these and run it again, or give --force.", err=True)
        return 1
    click.echo(values.printable(f"retired the old keys of {retired.whose}"))
    return output.show_summary(retired.result)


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


def _write_bundle(
    name: str, role: str, days: float, out: Path | None, given: dict[str, Any], scope: str, confined: bool
) -> None:
    from p2pmr.common import home
    from p2pmr.queries.trust import bundles
    from p2pmr.queries.trust.roles import Identity

    out, settings = out or Path(f"{name}.toml"), peer_options.with_config(given, for_another_host=True)
    if out.exists():
        raise BadInput(f"{out} exists already")
    if not os.access(out.parent, os.W_OK):  # or the authority would list what nobody has
        raise BadInput(f"cannot write {out}: its folder is absent, or not writable")
    issuer = _issuer()
    remarks = _remarks_on_scope(issuer, role, scope) if scope else []
    if role in ("reader", "operator") and "join" not in settings and (seeds := _seeds_of_host_pool(scope)):
        settings["join"] = seeds
        remarks.append(f"It calls the pool of `pool up`, at {_listed(seeds)}.")
    is_repeat = any(holder.identity.name == name for holder in issuer.in_force())
    bundle = issuer.bundle(Identity(role, name), _life(days), _checked(role, settings), scope, confined)
    home.write_private(out, bundles.text_of(bundle).encode())
    click.echo(out)
    command = "members" if role in ("reader", "operator") else "peer"
    click.echo(
        f"It holds a private key. Where it is to be used: p2pmr {command} --bundle {shlex.quote(out.name)}",
        err=True,
    )
    for remark in remarks:
        click.echo(remark, err=True)
    if is_repeat:
        click.echo(
            f"What was issued as {name} before stays good until `p2pmr credentials retire {name}`. "
            f"If it was stolen, revoke {name} and then issue again.",
            err=True,
        )


def _seeds_of_host_pool(scope: str) -> list[str]:
    """Return addresses of the pool of `pool up` on hosts: those in the scope, if it has any."""
    from p2pmr.queries.host_pool import record
    from p2pmr.queries.node import scopes

    if not (pool := record.current()):
        return []
    inside = [
        host
        for host in pool.members
        if scope and scopes.matches(scope, host.name, tuple(host.options.get("tags", {}).items()))
    ]
    return [host.entry(pool.route) for host in (inside or pool.members)[:_MAX_SEEDS]]


def _remarks_on_scope(issuer: "Issuer", role: str, scope: str) -> list[str]:
    """Say which of the issued peers are in a scope. Raise BadInput if it looks mistaken, as for a query."""
    from p2pmr.common import names
    from p2pmr.queries.node import targets
    from p2pmr.queries.node.table import Member
    from p2pmr.queries.trust.callers import peer_in

    suffixes = {"peer": "", "invitation": "-*"}
    issued = [
        Member(
            peer_in(name) + suffixes[kind], "", 0, tags=holder.claims.tags, confined=holder.claims.confined
        )
        for holder in issuer.in_force()
        for kind, name in [holder.identity]
        if kind in suffixes
    ]
    if not (inside := targets.select(scope, issued).members):
        return ["No certificate matches that target yet. `p2pmr credentials list` shows their tags."]
    remarks = [
        f"Of the peers issued so far, it is good for {_listed(names.in_order(m.name for m in inside))}."
    ]
    if role == "operator" and (free := names.in_order(m.name for m in inside if not m.confined)):
        command = f"p2pmr credentials rotate --confined --on {shlex.quote(scope)}"
        remarks.append(f"It runs no code on {_listed(free)} until they are confined: {command}")
    return remarks


def _listed(names: list[str]) -> str:
    return ", ".join(names[:10]) + f" and {len(names) - 10} more" * (len(names) > 10)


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
