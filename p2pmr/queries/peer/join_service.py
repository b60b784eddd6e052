"""Serves hosts that are not members yet: describes this peer, dials them back, and enrols them."""

import time

from p2pmr.common import VERSION, logs
from p2pmr.errors import BadInput, Error
from p2pmr.queries.net import protocol, seed_calls
from p2pmr.queries.net.mapreduce_pb2 import ExamineReply
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.trust import keys
from p2pmr.queries.trust.callers import NO_CLAIMS, Caller
from p2pmr.queries.trust.certificates import Holder
from p2pmr.queries.trust.keyring import Keyring


class JoinService:
    def __init__(self, driver: Driver, keyring: Keyring) -> None:
        self._driver, self._keyring = driver, keyring

    async def examine(self, dial_back: str, prove_to: Holder | None) -> ExamineReply:
        """Describe this peer, and say who answers at the address `dial_back`, if one is given."""
        node = self._driver.node
        reply = ExamineReply(
            name=node.membership.me.name,
            address=node.membership.me.address,
            boot=node.membership.me.boot,
            protocol=protocol.VERSION,
            version=VERSION,
            not_ready=str(node.not_ready() or ""),
            registrar=self._keyring.registrar is not None,
        )
        if prove_to:
            reply.certificate, reply.proof = self._keyring.proof_for(prove_to)
        try:
            if dial_back:
                reply.dialled_boot = (await seed_calls.examine(dial_back, self._keyring.credentials)).boot
        except Error as error:
            reply.dial_error = str(error)
        reply.clock = time.time()
        return reply

    def enrol(self, invitation: Caller, public_key: bytes) -> bytes:
        """Return a peer certificate, with its chain, for the holder of an invitation."""
        from p2pmr.queries.trust import authority, certificates

        registrar = self._keyring.registrar
        if registrar is None:
            raise BadInput(
                f"{self._driver.node.queries.name} is not a registrar, so it cannot take an invitation"
            )
        name, claims = invitation.identity.name, invitation.claims or NO_CLAIMS
        chain = authority.enrol(authority.Pair(*registrar[1:]), name, keys.public(public_key), claims)
        holder = certificates.verified(registrar.authority, chain)
        if objection := self._keyring.verifier.objection(holder):
            raise BadInput(objection)
        logs.info("enrolled", peer=holder.identity.name, invitation=name)
        return chain
