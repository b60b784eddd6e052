"""The roles, and what each may do."""

import enum
from typing import NamedTuple

from p2pmr.errors import Refused

POOL_NAME = "p2pmr"
"""The TLS server name in every peer's certificate. Certificates hold no address."""


class Role(enum.StrEnum):
    READER = "reader"
    OPERATOR = "operator"
    PEER = "peer"
    INVITATION = "invitation"
    REGISTRAR = "registrar"
    """Signs the certificates of invited peers, and may do nothing else."""


class Action(enum.StrEnum):
    EXAMINE = "examine a peer"
    DIAL_BACK = "have a peer dial an address"
    ENROL = "enrol a peer"
    QUERY = "query the pool"
    CHANGE_POOL = "change the pool"
    RUN_CODE = "run commands or ship code"
    LINK = "act as a peer"


class Identity(NamedTuple):
    role: str
    name: str

    @staticmethod
    def of(text: str) -> "Identity":
        role, _, name = text.partition(":")
        return Identity(role, name)

    def __str__(self) -> str:
        return f"{self.role}:{self.name}"


ANYONE_ON_LOOPBACK = Identity("insecure", "")
"""Every caller of a peer that was started with --insecure."""

_ALLOWED: dict[str, set[Action]] = {
    Role.INVITATION: {Action.EXAMINE, Action.ENROL},
    Role.READER: {Action.EXAMINE, Action.QUERY},
    Role.OPERATOR: {Action.EXAMINE, Action.QUERY, Action.DIAL_BACK, Action.CHANGE_POOL, Action.RUN_CODE},
    Role.PEER: {Action.EXAMINE, Action.QUERY, Action.DIAL_BACK, Action.LINK},
    ANYONE_ON_LOOPBACK.role: set(Action),
}


def authorize(identity: Identity, action: Action, scope: str = "") -> None:
    if action not in _ALLOWED.get(identity.role, ()):
        raise Refused(f"access refused: the role '{identity.role}' may not {action}")
    if scope and action in (Action.CHANGE_POOL, Action.DIAL_BACK):
        raise Refused(f"access refused: an operator who is limited to a target may not {action}")
