"""Merges the columns of several files or peers. Any order of merging gives the same schema.

A field's metadata keeps what its type does not show: how many digits its numbers have, and its place.
"""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import pyarrow as pa

MAX_FIELDS = 200
"""Objects with more different keys than this are a map, and no struct."""
MAX_DIGITS = 38
ANY_SCALE = 999
"""The scale of a number with an exponent, and of NaN. No decimal type holds it."""


class Digits(NamedTuple):
    """What a column's numbers need. Each part only grows as more cells are seen."""

    whole: int = 0
    scale: int = 0
    is_past_int64: bool = False
    is_past_double: bool = False

    def type(self) -> pa.DataType:
        """Return the plainest type that holds all the numbers, which may be text."""
        if not self.scale and not self.is_past_int64:
            return pa.int64()
        if self.scale and not self.is_past_double:
            return pa.float64()
        return pa.decimal128(MAX_DIGITS, self.scale) if self.whole + self.scale <= MAX_DIGITS else pa.string()

    def field(self, name: str) -> pa.Field:
        return pa.field(name, self.type(), metadata={"digits": " ".join(str(int(part)) for part in self)})


def merge_schemas(a: pa.Schema, b: pa.Schema) -> pa.Schema:
    """Return the columns of both, in types that hold the cells of both. Names match across case."""
    return pa.schema(_merged([a, b]))


def merge_fields(a: pa.Field, b: pa.Field) -> pa.Field:
    """Return a field that holds the cells of both. Text holds any cell."""
    name = min(a.name, b.name)
    if pa.types.is_null(a.type) or pa.types.is_null(b.type):
        return (b if pa.types.is_null(a.type) else a).with_name(name).with_nullable(True)
    if (left := _digits(a)) and (right := _digits(b)):
        both = Digits._make(map(max, left, right))
        # Numbers that a file stores with a type keep it, where all files agree on it.
        is_stored = a.type == b.type and not any(b"digits" in (each.metadata or ()) for each in (a, b))
        return pa.field(name, a.type) if is_stored else both.field(name)
    return pa.field(name, _merged_type(a.type, b.type))


def _merged(groups: Iterable[Iterable[pa.Field]]) -> list[pa.Field]:
    """Return one field for each name, ordered by the last place that it has in any group."""
    fields: dict[str, list[pa.Field]] = {}
    places: dict[str, int] = {}
    for group in groups:
        for place, field in enumerate(group):
            key = field.name.lower()
            fields.setdefault(key, []).append(field)
            places[key] = max(places.get(key, 0), int((field.metadata or {}).get(b"place", place)))
    merged = ((reduce(merge_fields, fields[key]), places[key]) for key in sorted(fields))
    return [
        field.with_metadata({**(field.metadata or {}), b"place": str(place)})
        for field, place in sorted(merged, key=lambda pair: pair[1])
    ]


def _merged_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(a) and pa.types.is_struct(b):
        merged = pa.struct(_merged([a, b]))
        return merged if merged.num_fields <= MAX_FIELDS or a == b else _as_map(merged)
    if all(pa.types.is_map(each) or pa.types.is_struct(each) for each in (a, b)):
        a, b = _as_map(a), _as_map(b)
        return pa.map_(_merged_type(a.key_type, b.key_type), merge_fields(a.item_field, b.item_field))
    if pa.types.is_list(a) and pa.types.is_list(b):
        return pa.list_(merge_fields(a.value_field, b.value_field).with_name("item"))
    if a == b:
        return a
    if all(pa.types.is_timestamp(each) or pa.types.is_date(each) for each in (a, b)):
        stamps = [each for each in (a, b) if pa.types.is_timestamp(each)]
        unit = "ns" if any(each.unit == "ns" for each in stamps) else "us"
        return pa.timestamp(unit, "UTC" if any(each.tz for each in stamps) else None)
    return pa.binary() if pa.binary() in (a, b) else pa.string()


def _as_map(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_map(kind):
        return kind
    return pa.map_(pa.string(), reduce(merge_fields, kind, pa.field("", pa.null())).with_name("value"))


def _digits(field: pa.Field) -> Digits | None:
    """Return what a field's numbers need, or None if it holds anything else."""
    if noted := (field.metadata or {}).get(b"digits"):
        return Digits._make(map(int, noted.split()))
    kind = field.type
    if pa.types.is_integer(kind):
        return Digits(len(str(1 << kind.bit_width)), 0, kind == pa.uint64())
    if pa.types.is_floating(kind):
        return Digits(1, ANY_SCALE)
    if pa.types.is_decimal(kind):
        return Digits(kind.precision - kind.scale, kind.scale, True, True)
    return None
