"""`p2pmr pool` for peers on hosts. Each function imports what it needs, since a local pool needs none."""

import contextlib
import ipaddress
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from p2pmr.cli import peer_options
from p2pmr.common import config, names
from p2pmr.errors import BadInput, Error
from p2pmr.queries.host_pool import record
from p2pmr.queries.host_pool.record import Host, Record

SECONDS = 30.0
QUERY_SECONDS = 10.0
_CHOSEN_FOR_EACH_HOST = {"advertise", "bundle", "insecure", "join", "listen", "name"}


def up(
    as_json: bool,
    *,
    ssh: Sequence[str],
    hostfile: Path | None,
    slurm: bool,
    install: str | None,
    python: str | None,
    ssh_command: str | None,
    port: int | None,
    network: str | None,
    timeout: float | None,
    confined: bool,
    **settings: Any,
) -> int:
    import asyncio

    from p2pmr.queries.host_pool import host_lists, launchers, starting, stopping
    from p2pmr.queries.host_pool.scripts import Wheel
    from p2pmr.queries.local_pool import detached

    if slurm and (ssh or hostfile or ssh_command):
        raise BadInput("--slurm takes the nodes of the allocation, so it cannot go with options for ssh")
    named = host_lists.by_name([launchers.allocated_nodes()]) if slurm else _named(ssh, hostfile)
    allocation = record.this_allocation() if slurm else ""
    if not named:
        if not ((current := record.current()) and current.hosts):
            raise BadInput("give N for peers on this machine, --ssh HOSTS, or --slurm")
        allocation = current.allocation
    if detached.current():
        raise BadInput("a local pool is up already; `p2pmr pool down` ends it")
    wheel, options = Wheel.read(install) if install else None, _checked(settings)
    command, network = _words(ssh_command), _network(network)
    given: dict[str, Any] = {"ssh": command, "python": python, "port": port, "confined": confined}
    chosen = {key: value for key, value in given.items() if value}
    with record.changing(allocation) as pool:
        if slurm:  # a job that was requeued has its old id, and other nodes
            pool.hosts = {name: host for name, host in pool.hosts.items() if name in named}
            asyncio.run(stopping.remove_ended_allocations())
        pool.network, hosts = network or pool.network, []
        commands = {host.ssh for host in pool.hosts.values()}
        usual_ssh = commands.pop() if len(commands) == 1 else ("ssh",)
        for name, destination in (named or {name: h.destination for name, h in pool.hosts.items()}).items():
            host = pool.hosts.get(name) or Host(name, destination, () if slurm else usual_ssh)
            hosts.append(replace(host, destination=destination, options=host.options | options, **chosen))
        failures, entry, outdated = asyncio.run(starting.up(pool, hosts, wheel, timeout or SECONDS))
    seen = {}
    with contextlib.suppress(Error):  # each host is then named below
        seen = _statuses(entry) if entry else {}
    for name in {host.name for host in hosts if seen.get(host.name) != "alive"} - failures.keys():
        failures[name] = "its peer was started, but does not answer the others"
    _show(pool, seen, as_json, failures)
    summary = f"{len(hosts) - len(failures)} of {len(hosts)} hosts are up"
    if left_out := failures.keys() - pool.hosts.keys():
        summary += f"; the pool will not expect {names.as_target(left_out)} until you repeat this command"
    if problem := outdated and _retire(entry, outdated):
        command_line = shlex.join(["p2pmr", "credentials", "retire", *outdated])
        summary += f"; the old keys stay good until `{command_line}`: {problem}"
    _show_failures(failures, summary)
    return int(bool(problem)) if not failures else 1 if len(failures) < len(hosts) or seen else 3


def status(pool: Record, as_json: bool) -> int:
    import asyncio

    from p2pmr.queries.host_pool import reaching

    try:
        seen = _statuses(asyncio.run(reaching.statuses(pool))[0])
    except Error as error:
        _show(pool, {}, as_json)
        raise type(error)(f"no peer answers, and `p2pmr pool up` mends the pool: {error}") from None
    return int(not all(_show(pool, seen, as_json)))


def down(
    allocation: str, ssh: Sequence[str], hostfile: Path | None, force: bool, timeout: float | None
) -> int:
    import asyncio

    from p2pmr.queries.host_pool import stopping

    named = _named(ssh, hostfile)
    with record.changing(allocation) as pool:
        if strangers := named.keys() - pool.hosts.keys():
            raise BadInput(f"the pool has no host {names.as_target(strangers)}")
        hosts = [pool.hosts[name] for name in named or pool.hosts]
        failures = asyncio.run(stopping.down(pool, hosts, timeout or SECONDS, force))
    summary = f"ended the peers of {len(hosts) - len(failures)} of {len(hosts)} hosts"
    if failures.keys() & pool.hosts.keys():
        summary += "; run this again when the others are back, or with --force to forget them"
    elif failures and force:
        summary += "; any that still runs on the others keeps its key until `p2pmr credentials revoke`"
    _show_failures(failures, summary)
    return int(bool(failures) and not force)


def _statuses(entry: str) -> dict[str, str]:
    """Return each peer's status. It runs a query, since the pool takes seconds to find a peer dead."""
    from p2pmr.queries.client import Client
    from p2pmr.queries.trust.credentials import LocalAddress

    with Client(LocalAddress(entry)) as client:
        members = client.members()
        result = client.run("count", partial=True, timeout=QUERY_SECONDS)
    silent = {*result.missing, *result.failed}
    return {
        m.name: "alive" if m.name not in silent else m.status if m.status in ("dead", "stopped") else "silent"
        for m in members
    }


def _retire(entry: str, certificates: list[str]) -> str:
    """Retire the earlier keys, by which a peer could return to a scope. Return why not, if that fails."""
    from p2pmr.queries import key_admin
    from p2pmr.queries.client import Client
    from p2pmr.queries.trust.credentials import LocalAddress
    from p2pmr.queries.trust.issuing import Issuer

    if not entry:
        return "no peer answers"
    try:
        with Client(LocalAddress(entry)) as client:
            retired = key_admin.retire(client, Issuer(), certificates, False, QUERY_SECONDS)
    except Error as error:
        return str(error)
    return "" if retired.result is not None else "; ".join(retired.notes)


def _named(ssh: Sequence[str], hostfile: Path | None) -> dict[str, str]:
    from p2pmr.queries.host_pool import host_lists

    lists = [*ssh, *([host_lists.read(hostfile)] if hostfile else ())]
    return host_lists.by_name(lists) if lists else {}


def _checked(given: dict[str, Any]) -> config.Options:
    """Return the settings for the peers. Those that name folders can only be checked on each host."""
    options = peer_options.with_config(given, for_another_host=True)
    if unfit := options.keys() & _CHOSEN_FOR_EACH_HOST:
        raise BadInput(f"`pool up` chooses the setting {min(unfit)!r} itself")
    if misplaced := options.get("tags", {}).keys() & config.NEVER_TAGS:
        raise BadInput(
            f"a peer here cannot have the tag {min(misplaced)!r}, which would look like the setting"
        )
    if any("\udc80" <= letter <= "\udcff" for text in map(_texts, options.values()) for letter in text):
        raise BadInput("the settings of peers on hosts must be UTF-8 text")
    if options:
        from p2pmr.queries.peer.settings import settings_from

        settings_from(options | {"data_dirs": (), "shared_dirs": (), "outbound_only": None})
    return {key: list(value) if isinstance(value, tuple) else value for key, value in options.items()}


def _texts(value: Any) -> str:
    return "".join(value) if isinstance(value, tuple | list) else ""


def _words(ssh_command: str | None) -> tuple[str, ...]:
    """Return the command's words. It is stored, so the files that it names get their full paths."""
    try:
        words = shlex.split(ssh_command or "")
    except ValueError as error:
        raise BadInput(f"bad --ssh-command: {error}") from None
    return tuple(
        str(Path(word).expanduser().absolute())
        if before in ("-F", "-i") or (not before and "/" in word)
        else word
        for before, word in zip(["", *words], words, strict=False)
    )


def _network(text: str | None) -> str:
    try:
        return str(ipaddress.ip_network(text, strict=False)) if text else ""
    except ValueError:
        raise BadInput(f"bad --network {text!r}: expected one such as 10.1.0.0/16") from None


def _show(
    pool: Record, seen: Mapping[str, str], as_json: bool, failures: Mapping[str, str] | None = None
) -> list[bool]:
    """Print a row for each host, and return whether each one's peer runs."""
    from p2pmr.cli import output

    rows: list[dict[str, Any]] = []
    for name in names.in_order({*pool.hosts, *(failures or ())}):
        address = pool.hosts[name].address if name in pool.hosts else ""
        state = seen.get(name, "left" if seen else "unknown") if address else "not joined"
        rows.append({"name": name, "address": address, "running": state == "alive", "status": state})
        if as_json and failures is not None:
            rows[-1]["error"] = failures.get(name)
    output.show_records(rows, as_json)
    return [row["running"] for row in rows]


def _show_failures(failures: Mapping[str, str], summary: str) -> None:
    from p2pmr import values
    from p2pmr.cli import output

    for why, hosts in output.grouped(failures):
        output.say(values.printable(f"{names.as_target(hosts)}: {why}"), err=True)
    output.say(summary, err=True)
