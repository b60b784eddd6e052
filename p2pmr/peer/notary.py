"""Whether this peer may run an operator's query, and the log of those that it runs."""

import hashlib
import reprlib
from typing import Any, cast

from p2pmr import logs, values
from p2pmr.errors import Error, Refused
from p2pmr.node import events, targets
from p2pmr.node.events import Warrant
from p2pmr.node.table import Member
from p2pmr.peer.journal import Journal
from p2pmr.trust import signing
from p2pmr.trust.verifier import Signer, Verifier


class _Brief(reprlib.Repr):
    def repr_bytes(self, data: bytes, _level: int) -> str:
        """Such as the code of a task that is installed."""
        return f"sha256:{hashlib.sha256(data).hexdigest()}"


_brief = _Brief()
_brief.maxstring, _brief.maxlist, _brief.maxdict, _brief.maxother = 1000, 100, 20, 60
_MAX_LOGGED_CHARS = 4000


class Notary:
    def __init__(self, verifier: Verifier, journal: Journal) -> None:
        self.verifier, self._journal = verifier, journal

    def warrant(self, query: bytes, signature: bytes) -> Warrant:
        try:
            return Warrant(signer=self.verifier.check(signing.QUERY, query, signature))
        except Refused as error:
            return Warrant(str(error))

    def admit(self, run: events.RunMap, me: Member) -> Signer:
        """The last word before a signed map. A relay chose the roster, so the target is checked again."""
        query, signer = run.query, cast("Signer", run.warrant.signer)
        fields = {"query": query.id, "task": query.task, "operator": signer.identity.name}
        try:
            if query.on is not None and not targets.includes(query.on, me):
                raise Refused("access refused: the peer is not in the signed target")
            if query.version not in ("", run.task.version):
                raise Refused("access refused: another version of the task was signed")
            if signer.holder:
                self._journal.enter(query.id, signer.signed, signer.expires)
        except Error as error:
            logs.warning("refused", **fields, why=str(error))
            raise
        code = {"code": hashlib.sha256(query.code).hexdigest()} if query.code else {}
        logs.info("running", **fields, **code, on=query.on, arguments=_summary(query.map_arg))
        return signer

    def objection(self, signer: Signer) -> str:
        return self.verifier.objection(signer.holder) if signer.holder else ""


def _summary(encoded: bytes) -> str:
    try:
        argument: Any = values.decode(encoded)
    except Error:
        return "damaged"
    if isinstance(argument, dict):
        argument.pop("stdin", None)  # it is how a secret is handed to a command
    return _brief.repr(argument)[:_MAX_LOGGED_CHARS]
