"""The caller's side of the task `fetch`: finds what is here already, and writes what comes."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from p2pmr import values
from p2pmr.common import names
from p2pmr.common.addresses import PathLike
from p2pmr.errors import BadInput
from p2pmr.files.copying import fetching
from p2pmr.files.copying.fetching import PeerFolder
from p2pmr.files.copying.tree import Spellings, Tree
from p2pmr.queries.client.copying import SourcePaths, texts_of
from p2pmr.queries.execution.payload import Report
from p2pmr.queries.node.coverage import STOPPED
from p2pmr.queries.result import Result

MAX_NAMED_FAULTS = 5

RunStream = Callable[..., Result]
"""A function that runs `fetch` with a map argument and a `payload`, and gives `show_items` what comes."""


class Fetch:
    def __init__(self, paths: SourcePaths, folder: PathLike, overwrite: bool, exclude: SourcePaths) -> None:
        self._args = {"paths": texts_of(paths), "exclude": texts_of(exclude), "overwrite": overwrite}
        self._folder, self._overwrite = os.fsencode(folder), overwrite
        if not (self._args["paths"] and self._folder):
            raise BadInput("a fetch needs one or more paths, and a folder to put them in")
        self._peers: dict[str, PeerFolder] = {}
        self._spellings: Spellings = {}
        self._done = self._total = 0
        self.report: Report = lambda done, total: None
        """Is told how many bytes have come, of how many."""

    def run(self, run_stream: RunStream) -> Result:
        """Return the result, in which a peer has failed if one of its files could not be written."""
        with contextlib.ExitStack() as cleanup:
            cleanup.callback((top := Tree(self._folder)).close, tidy=True)
            cleanup.callback(self._close)
            try:
                top.make_top()
                is_empty = not os.listdir(self._folder)
            except OSError as error:
                raise BadInput(f"cannot fetch into {os.fsdecode(self._folder)}: {error.strerror}") from None
            if not is_empty:
                listed = run_stream(self._args | {"list_only": True}, show_items=self._take)
                if STOPPED in listed.why_missing.values():
                    stopped = dict.fromkeys(self._peers.keys() - listed.failed.keys(), STOPPED)
                    missing = listed.why_missing | stopped
                    return self._judged(dataclasses.replace(listed, answered=0, why_missing=missing))
            have = {name: peer.have for name, peer in self._peers.items() if peer.have}
            payload = msgspec.msgpack.encode(have) if have else None
            args = self._args | {"has_digests": bool(have)}
            return self._judged(run_stream(args, show_items=self._take, payload=payload))

    def _close(self) -> None:
        for peer in self._peers.values():
            peer.close()

    def _take(self, items: Sequence[tuple[str, Any]]) -> None:
        for name, item in items:
            if (peer := self._peers.get(name)) is None:
                peer = self._peers[name] = PeerFolder(self._folder, name, self._overwrite, self._spellings)
            done, total = peer.done, peer.total
            try:
                for record in fetching.decode(item):
                    peer.take(record)
            except (msgspec.DecodeError, TypeError):
                peer.abandon()
                peer.faults.append("it sent something that is no file")
            self._done, self._total = self._done + peer.done - done, self._total + peer.total - total
            if self._total:
                self.report(self._done, self._total)

    def _judged(self, result: Result) -> Result:
        failed, missing = dict(result.failed), dict(result.why_missing)
        for name, peer in self._peers.items():
            cut = peer.abandon()
            faults = peer.faults[:MAX_NAMED_FAULTS]
            if more := len(peer.faults) - len(faults):
                faults.append(f"and {more:,} more")
            if cut is not None and name not in failed:
                faults.append(f"{os.fsdecode(cut)} did not arrive")
            if faults:
                account = missing if name in missing else failed
                account[name] = values.cell("; ".join(filter(None, [account.get(name), *faults])))
        value = {
            name: {"fetched": peer.fetched, "same": peer.same, "bytes": peer.written}
            for name in names.in_order(self._peers)
            for peer in [self._peers[name]]
        }
        answered = result.answered - (len(failed) - len(result.failed))
        return dataclasses.replace(
            result,
            answered=answered,
            failed=failed,
            why_missing=missing,
            data=values.encode(value),
            form="value",
        )
