"""The gRPC options of every channel and server."""

from typing import Any

import grpc

from p2pmr.common import addresses
from p2pmr.errors import BadInput
from p2pmr.queries.trust.credentials import Credentials
from p2pmr.queries.trust.roles import POOL_NAME
from p2pmr.values import MAX_ARGUMENT_BYTES

Options = list[tuple[str, Any]]

_COMMON: Options = [
    # Three arguments at their limit, as JSON.
    ("grpc.max_receive_message_length", 4 * MAX_ARGUMENT_BYTES),
    # Bandwidth probes add a ping and its ack to small messages. A fixed window serves instead.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.enable_channelz", 0),
]

SERVER: Options = [
    *_COMMON,
    ("grpc.so_reuseport", 0),  # or a second peer binds a taken port silently
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_time_ms", 60_000),  # clears away connections whose host is gone
    ("grpc.keepalive_permit_without_calls", 1),
]


def dialling(connect_seconds: float) -> Options:
    return [
        *_COMMON,
        ("grpc.default_authority", POOL_NAME),
        ("grpc.enable_http_proxy", 0),
        ("grpc.enable_retries", 0),
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits an old one's backoff
        ("grpc.min_reconnect_backoff_ms", int(connect_seconds * 1000)),  # really the connect timeout
        ("grpc.max_reconnect_backoff_ms", 1000),
    ]


def calling(patience_seconds: float) -> Options:
    """Return the options for a caller, which has to notice an entry peer that freezes in mid-call."""
    patience = int(patience_seconds * 1000)
    return [
        *dialling(patience_seconds + 1),
        ("grpc.keepalive_time_ms", 1000),
        ("grpc.keepalive_timeout_ms", patience),
        ("grpc.http2.ping_timeout_ms", patience),
    ]


def open_channel(api: Any, address: str, credentials: Credentials | None, options: Options) -> Any:
    """Open a channel to a peer. `api` is `grpc` or `grpc.aio`."""
    parsed = addresses.parse(address)
    if credentials is None:
        if not parsed.is_loopback:
            raise BadInput(f"--insecure is accepted on loopback only, and {address} is not loopback")
        return api.insecure_channel(f"dns:///{parsed}", options)
    tls = grpc.ssl_channel_credentials(credentials.authority, credentials.key, credentials.certificate)
    return api.secure_channel(f"dns:///{parsed}", tls, options)
