"""Tests addresses against networks, for `--where` and for the SQL function `in_network`."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MAPPED_IPV4 = 0xFFFF << 32


def register(connection: Any) -> None:
    """Give a DuckDB connection `in_network(address, networks)`."""
    connection.create_function("in_network", _in_network, ["VARCHAR", "VARCHAR"], "BOOLEAN", type="arrow")


def in_networks(texts: pa.Array, networks: Sequence[IPv4Network | IPv6Network]) -> pa.Array:
    """Return which texts are an address in one of the networks."""
    starts = (int(each.network_address) | (_MAPPED_IPV4 if each.version == 4 else 0) for each in networks)
    spans = [range(start, start + each.num_addresses) for start, each in zip(starts, networks, strict=True)]
    coded = texts.dictionary_encode()
    found = [any(number in span for span in spans) for number in map(_address, coded.dictionary.to_pylist())]
    return pa.array(found, pa.bool_()).take(coded.indices)


def _in_network(addresses: pa.ChunkedArray, networks: pa.ChunkedArray) -> pa.Array:
    texts, lists = addresses.combine_chunks(), networks.combine_chunks()
    found = pa.nulls(len(texts), pa.bool_())
    for listed in lists.unique().to_pylist():
        rows, parsed = (
            pc.equal(lists, listed),
            [ip_network(each.strip(), False) for each in listed.split(",")],
        )
        found = pc.replace_with_mask(found, rows, in_networks(texts.filter(rows), parsed))
    return found


def _address(text: str) -> int:
    """Return an address as a number of IPv6, or -1. `ipaddress` takes ten times as long."""
    try:
        return int.from_bytes(socket.inet_pton(socket.AF_INET6, text if ":" in text else f"::ffff:{text}"))
    except (OSError, ValueError):
        return -1
