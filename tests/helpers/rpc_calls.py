"""Calls as any gRPC client makes them."""

import grpc
import pytest


def connect(address, authority, certificate=None, key=None):
    tls = grpc.ssl_channel_credentials(authority, key, certificate)
    return grpc.secure_channel(
        address, tls, [("grpc.default_authority", "p2pmr"), ("grpc.enable_http_proxy", 0)]
    )


def code_of(call, *args, **options):
    with pytest.raises(grpc.RpcError) as raised:
        call(*args, **options)
    return raised.value.code().name
