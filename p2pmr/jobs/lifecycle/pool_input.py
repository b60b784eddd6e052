"""Settling which peers are in a job over their files, at its submission and when one comes late."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from p2pmr.common import names
from p2pmr.errors import BadInput
from p2pmr.files.shared.folders import sharers_among
from p2pmr.jobs import inputs, peer_inputs
from p2pmr.jobs.options import Options
from p2pmr.jobs.peer_inputs import PoolListing
from p2pmr.jobs.state import pinning
from p2pmr.jobs.state.records import Limits, Piece, PoolInput, PoolRequest, Settings


class PeerFiles(NamedTuple):
    pool: PoolInput
    """Its `peers` are still to be filled in."""
    pieces: list[Piece]
    notes: list[str]
    columns: list[bytes]


def listed(patterns: Sequence[str], settings: Settings, options: Options, lines_per_task: int) -> PeerFiles:
    """Return the files of the targeted peers. Raises BadInput if one cannot take part, and must."""
    limits = options.limits()
    reading = replace(settings, args=b"")
    request = PoolRequest(tuple(patterns), options.excluded(), reading, lines_per_task)
    listing = peer_inputs.ask(request, limits)
    if not listing.listed:
        raise BadInput(f"cannot read the input on {pinning.named(listing.failed | listing.absent)}")
    left_out = listing.absent if limits.alive else {}
    unlisted = {peer: why for peer, why in (listing.absent | listing.failed).items() if peer not in left_out}
    found = _files_of(listing, PoolInput(request, listing.on, [], unlisted, left_out))
    if left_out:
        found.notes.append(f"Left out the files of {pinning.named(left_out)}, as --alive allows.")
    return found


def _files_of(listing: PoolListing, pool: PoolInput) -> PeerFiles:
    parts = {peer: listing.listed[peer] for peer in names.in_order(listing.listed)}
    said: dict[str, list[str]] = {}
    for peer, part in parts.items():
        for note in dict.fromkeys(part.notes):
            said.setdefault(note, []).append(peer)
    return PeerFiles(
        replace(pool, folders=pool.folders | {peer: part.folders for peer, part in parts.items()}),
        inputs.with_same_folder_columns([piece for part in parts.values() for piece in part.pieces]),
        [f"{names.as_target(peers)}: {note}" for note, peers in said.items()],
        [part.columns for part in parts.values()],
    )


def of_latecomers(pool: PoolInput, settings: Settings, earlier: Sequence[Piece], limits: Limits) -> PeerFiles:
    """Return the files of the peers that were missing and are back. Raises BadInput if they do not fit in."""
    listing = peer_inputs.ask(pool.request, limits, list(pool.unlisted))
    found = _files_of(listing, replace(pool, unlisted=listing.absent | listing.failed))
    again = f"so {names.as_target(listing.listed)} cannot be added to the job; run the job again"
    for peer, part in listing.listed.items():
        sharing = (
            group.names.split() for group in sharers_among([*pool.folders.items(), (peer, part.folders)])
        )
        if any(peer in group for group in sharing):
            raise BadInput(f"{peer} shares a folder that other peers have divided up already, {again}")
    pieces = inputs.with_same_folder_columns([*earlier, *found.pieces])
    if (
        pieces[: len(earlier)] != list(earlier)
        or inputs.with_log_columns(settings, found.columns) != settings
    ):
        raise BadInput(f"their files have other columns or types than the other peers', {again}")
    return found._replace(pieces=pieces[len(earlier) :])
