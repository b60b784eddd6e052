"""Roles, and the one check of them."""

import enum
from typing import NamedTuple

from p2pmr.errors import Refused

POOL_NAME = "p2pmr"
"""The TLS server name in every peer's certificate. Certificates hold no address."""


class Role(enum.StrEnum):
    READER = "reader"
    OPERATOR = "operator"
    PEER = "peer"


class Action(enum.StrEnum):
    QUERY = "query the pool"
    CHANGE_POOL = "change the pool"
    RUN_CODE = "run commands or ship code"
    LINK = "act as a peer"


class Identity(NamedTuple):
    role: str
    name: str

    @staticmethod
    def of(common_name: str) -> "Identity":
        role, _, name = common_name.partition(":")
        return Identity(role, name)

    @property
    def common_name(self) -> str:
        return f"{self.role}:{self.name}"[:64]


ANYONE_ON_LOOPBACK = Identity("insecure", "")
"""Every caller of a peer that was started with --insecure."""

_ALLOWED: dict[str, set[Action]] = {
    Role.READER: {Action.QUERY},
    Role.OPERATOR: {Action.QUERY, Action.CHANGE_POOL, Action.RUN_CODE},
    Role.PEER: {Action.QUERY, Action.LINK},
    ANYONE_ON_LOOPBACK.role: set(Action),
}


def authorize(identity: Identity, action: Action) -> None:
    if action not in _ALLOWED.get(identity.role, ()):
        raise Refused(f"access refused: the role {identity.role!r} may not {action}")
