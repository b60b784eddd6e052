"""Finds out why a connection failed, by making one more.

gRPC gives one status for a name that does not resolve, a closed port and a refused certificate, and its text
holds the host's name and changes between versions. The socket and TLS libraries raise an error for each.
"""

import asyncio
import errno
import socket
import ssl
import time

from p2pmr.common import addresses
from p2pmr.errors import Error, Refused, Unreachable
from p2pmr.queries.net.threads import in_daemon_thread
from p2pmr.queries.trust.credentials import Credentials

SECONDS = 1.0
SILENT = "no answer; the host is down, a firewall drops the packets, or the peer is frozen"
_EXPIRED = 10  # OpenSSL's X509_V_ERR_CERT_HAS_EXPIRED


def unreachable(address: str, cause: str) -> Unreachable:
    return Unreachable(f"cannot reach a peer at {address}: {cause}")


def explain(address: str, own: Credentials | None, otherwise: Error) -> Error:
    """Return the reason why `address` cannot be reached, or `otherwise` if none is found in time."""
    try:
        return in_daemon_thread(lambda: _obstacle(address, own)).result(2 * SECONDS) or otherwise
    except TimeoutError:
        return otherwise


async def explain_async(address: str, own: Credentials | None, otherwise: Error) -> Error:
    """Do what `explain` does, without blocking the event loop."""
    try:
        async with asyncio.timeout(2 * SECONDS):
            return await asyncio.wrap_future(in_daemon_thread(lambda: _obstacle(address, own))) or otherwise
    except TimeoutError:
        return otherwise


def cause_of(error: OSError | UnicodeError) -> str:
    """Return what the failure to open a socket means."""
    if isinstance(error, socket.gaierror | UnicodeError):
        return "the name does not resolve"
    if isinstance(error, TimeoutError):
        return SILENT
    if isinstance(error, ConnectionRefusedError):
        return "connection refused; no peer listens there, or it listens on loopback only"
    return f"there is no route to it ({errno.errorcode.get(error.errno or 0, error)})"


def _obstacle(address: str, own: Credentials | None) -> Error | None:
    try:
        with socket.create_connection(addresses.parse(address), SECONDS) as connection:
            refusal = _why_no_handshake(connection, own) if own else ""
    except (OSError, UnicodeError) as error:
        return unreachable(address, cause_of(error))
    return Refused(f"the TLS handshake with {address} failed: {refusal}") if refusal else None


def _why_no_handshake(connection: socket.socket, own: Credentials) -> str:
    from p2pmr.queries.trust.keyring import holder_of

    # Under TLS 1.3 a client's side of the handshake ends before the server judges its certificate.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
    context.load_verify_locations(cadata=own.authority.decode())
    context.set_alpn_protocols(["h2"])
    try:
        context.wrap_socket(connection).close()
    except ssl.SSLCertVerificationError as error:
        if error.verify_code == _EXPIRED:
            return "its certificate has expired"
        return f"its credentials are from another authority, or a clock is wrong ({error.verify_message})"
    except (ssl.SSLEOFError, ConnectionError):  # as when the peer is stopping
        return ""
    except ssl.SSLError:
        return "it runs with `--insecure`, or is no p2pmr peer"
    return "these credentials have expired" if holder_of(own).expires < time.time() else ""
