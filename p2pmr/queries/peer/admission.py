"""Decides whether this peer may run a piece of work for its caller, and records what it runs.

A peer takes the word of a named peer, or of one of its own invitation, on who the caller is. From any other
peer it wants the signature of the caller or of the entry peer. Without one it takes the query for the
sender's own, and passes it on as such. So signatures are checked only where a query leaves an invitation.
A confined peer counts as an invitation of its own.
"""

import hashlib
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec.structs import replace

from p2pmr.common import logs
from p2pmr.errors import BadInput, Error, Refused, Unsigned
from p2pmr.queries.execution import catalog
from p2pmr.queries.node import events, scopes, targets
from p2pmr.queries.node.ask import Ask
from p2pmr.queries.node.events import UNSIGNED, Verdict
from p2pmr.queries.node.query import Query
from p2pmr.queries.node.table import Member, Table
from p2pmr.queries.peer import audit
from p2pmr.queries.peer.journal import Journal
from p2pmr.queries.trust import nearby_keys, signing
from p2pmr.queries.trust.callers import Caller, invitation_in
from p2pmr.queries.trust.keyring import Keyring
from p2pmr.queries.trust.roles import Action
from p2pmr.queries.trust.verifier import Signer, Verifier
from p2pmr.values import NONE

OPEN_TASKS = ("count", "list", "trace", "facts", "find")
"""The tasks that any peer runs for any other, besides internal ones, whose arguments are signed."""
NOT_IN_TARGET = "access refused: the peer is not in the signed target"


class OutsideTarget(Refused):
    """The work is properly signed, but for other peers."""


class _Targeted(Protocol):
    @property
    def on(self) -> str | None: ...


Work = TypeVar("Work", bound=_Targeted)


def open_signed(
    verifier: Verifier, purpose: str, payload: bytes, signature: bytes, kind: type[Work], me: Member
) -> tuple[Work, Signer]:
    """Decode work that any peer may have passed on. Raise Refused unless an operator signed it for `me`."""
    signer = verifier.check(purpose, payload, signature)
    work = msgspec.msgpack.decode(payload, type=kind)
    _require_in_target(work.on, me)
    if objection := _objection(verifier, signer.caller.scope, me, runs_code=True):
        raise OutsideTarget(f"access refused: {objection}")
    return work, signer


def _objection(verifier: Verifier, scope: str, me: Member, runs_code: bool) -> str:
    """Return why this peer does no such work for a caller with this scope, or "" if it does."""
    if objection := scopes.objection(scope, me, runs_code):
        return objection
    return nearby_keys.objection(verifier.authority) if scope and runs_code and verifier.authority else ""


class Admission:
    def __init__(self, keyring: Keyring, journal: Journal, records: audit.Audit) -> None:
        self.verifier, self._keyring, self._journal, self._audit = keyring.verifier, keyring, journal, records

    def certified(self) -> dict[str, Any]:
        """Return the fields of the peer's member record that come from its certificate."""
        if (holder := self._keyring.holder) is None:
            return {}
        name, claims = holder.identity.name, holder.claims
        return {"certificate": name, "certified_tags": claims.tags, "confined": claims.confined}

    def verdict(
        self,
        query: Query,
        encoded: bytes,
        signature: bytes,
        runs_code: bool,
        caller: Caller,
        sender: Caller,
        me: Member,
    ) -> Verdict:
        """Decide whether this peer may map, and run code, for a query that `sender` says is from `caller`."""
        verdict = self._by_signatures(query, encoded, signature, runs_code, caller, sender, me)
        if not (objection := _objection(self.verifier, verdict.caller.scope, me, runs_code)):
            return verdict
        refusal = f"access refused: {objection}"
        # A shipped task's other methods are the caller's code too.
        return replace(
            verdict, map_refusal=refusal, code_refusal=verdict.code_refusal or refusal * bool(query.code)
        )

    def _by_signatures(
        self,
        query: Query,
        encoded: bytes,
        signature: bytes,
        runs_code: bool,
        caller: Caller,
        sender: Caller,
        me: Member,
    ) -> Verdict:
        refusal, doubt, mine = UNSIGNED.code_refusal, "", self._keyring.invitation
        if runs_code:
            try:
                signer = self.verifier.check(signing.QUERY, encoded, signature)
                return Verdict(signer=signer, caller=signer.caller)
            except Refused as error:
                refusal = str(error)
        if _is_open(query):
            return Verdict(refusal, caller=caller)
        if not sender.is_trusted_by(mine):
            try:
                caller = self._proven(caller, encoded, signature)
            except Refused as error:
                caller, doubt = caller.limited_to(sender.invitation), str(error)
        if not caller.is_trusted_by(mine):
            return Verdict(refusal, caller=caller, map_refusal=doubt or _ONLY_OPEN_TASKS)
        # A relay chose the roster, and may have had the signature for other peers.
        is_outside = (signature or caller.signature) and not _is_in(query.on, me)
        return Verdict(refusal, caller=caller, map_refusal=NOT_IN_TARGET if is_outside else "")

    def vouched(self, ask: Ask, caller: Caller, table: Table) -> Caller:
        """Return the caller as this entry peer passes it on: signed, if an invited peer may relay the query.

        Raises Unsigned if the caller can sign, and its own signature would reach more peers.
        """
        if ask.signature or caller.signature or _is_open(ask.query) or not _has_invited_peers(table):
            return caller
        if (mine := self._keyring.invitation) and caller.invitation != mine:
            if ask.can_sign:
                raise Unsigned(
                    "access refused: an invited or confined peer needs the caller's signature on this query"
                )
            caller = caller.limited_to(mine)
        payload = _vouched_bytes(caller, ask.encoded)
        signature = signing.sign(self._keyring.credentials, signing.ENTRY, payload, ask.query.timeout)
        return replace(caller, signature=signature)

    def admit(self, run: events.RunMap, me: Member) -> None:
        """Raise unless the map may start, and otherwise record that it does."""
        query, caller = run.query, run.verdict.caller
        runs_code = run.task.runs_code or bool(query.code)
        try:
            if revocation := self.verifier.revocation(caller):
                raise Refused(f"access refused: {revocation}")
            if runs_code:
                self._admit_code(run, me)
        except Error as error:
            logs.warning("refused", **_named(query), caller=str(caller.identity)[:200], why=str(error))
            raise
        has_arguments = query.map_arg != NONE or query.reduce_arg != NONE or query.payload
        if not (self._audit.is_kept and (runs_code or (has_arguments and not query.task.startswith(".")))):
            return
        arguments = audit.arguments_of(query, run.task)
        code = {"code": hashlib.sha256(query.code).hexdigest()} if query.code else {}
        who = str(caller.identity)[:200]
        self._audit.write("running", query, runs_code, caller=who, on=query.on, **code, **arguments)
        if runs_code:
            is_exec = query.task in ("exec", catalog.DETACH) and not query.code
            program = {"program": audit.program_in(arguments.get("arguments"))} if is_exec else {}
            logs.info("running", **_named(query), operator=caller.identity.name, **code, **program)

    def record_failure(self, query: Query, runs_code: bool, why: str) -> None:
        """Write a failure to the audit file. Its text may quote the arguments, so it stays out of the log."""
        self._audit.write("failed", query, runs_code, why=why[:4000])

    def _admit_code(self, run: events.RunMap, me: Member) -> None:
        query, signer = run.query, run.verdict.signer
        if not isinstance(signer, Signer):
            raise Refused(run.verdict.code_refusal)
        if query.again:  # nobody signed it, so a relay could repeat the work at will
            raise Refused("access refused: a task that runs code, or was shipped, cannot return Again")
        _require_in_target(query.on, me)
        if query.version not in ("", run.task.version):
            raise Refused("access refused: another version of the task was signed")
        if signer.holder:
            self._journal.enter(query.id, signer.signed, signer.expires)

    def _proven(self, caller: Caller, encoded: bytes, signature: bytes) -> Caller:
        """Return the caller that a signature shows, or raise Refused."""
        if signature:
            return self.verifier.check(signing.QUERY, encoded, signature, Action.QUERY).caller
        if caller.signature:
            payload = _vouched_bytes(caller, encoded)
            entry = self.verifier.check(signing.ENTRY, payload, caller.signature, Action.LINK)
            if entry.caller.is_trusted_by(caller.invitation):
                return caller
        raise Refused(_ONLY_OPEN_TASKS)


_ONLY_OPEN_TASKS = (
    f"access refused: for an invited or confined peer it runs only {', '.join(OPEN_TASKS)}; "
    "call as a reader or an operator, and sign the query or send it to a named peer"
)


def _is_open(query: Query) -> bool:
    is_own = query.task.startswith(".") and query.task != catalog.INSTALL
    return (is_own or query.task in OPEN_TASKS) and not query.code


def _named(query: Query) -> dict[str, str]:
    return {"query": query.id[:200], "task": query.task[:200]}


def _vouched_bytes(caller: Caller, encoded: bytes) -> bytes:
    return msgspec.msgpack.encode(replace(caller, signature=b"")) + encoded


def _require_in_target(on: str | None, me: Member) -> None:
    if not _is_in(on, me):
        raise OutsideTarget(NOT_IN_TARGET)


@lru_cache(maxsize=8)
def _is_in(on: str | None, me: Member) -> bool:
    try:
        return on is None or targets.includes(on, me)
    except BadInput:
        return False


@lru_cache(maxsize=4)
def _has_invited_peers(table: Table) -> bool:
    """Return whether any member is invited or confined. One that hides it only goes without a signature."""
    return any(member.confined or invitation_in(member.certificate) for member in table.expected())
