"""Columns of JSON values, kept as they are written until their text or their type is asked for.

So 9.90 and long integers stay exact, and a key may hold another kind of value in each row.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Annotated, Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from p2pmr.files.arrow import one_value, split_lines
from p2pmr.tables import strays
from p2pmr.tables.columns import FileColumns
from p2pmr.tables.formats import mask_of
from p2pmr.tables.json.lines import Decoded, all_objects, decode
from p2pmr.tables.numbers import bytes_of, offsets_of
from p2pmr.tables.schemas import MAX_FIELDS
from p2pmr.tables.source import TooNarrow
from p2pmr.tables.times import cells as times

MAX_DEPTH = 20
"""What is nested more deeply is text."""

Types = frozenset[tuple[str, type]]
"""Keys, each with `int` or `str`."""

NULL, TEXT, NUMBER, BOOLEAN, LIST, OBJECT = b'n"0t[{'
_KINDS = np.frombuffer(bytes.maketrans(b"-123456789f", b"0000000000t"), np.uint8)
_NOT_FINITE = pa.array(['"NaN"', '"Infinity"', '"-Infinity"'])
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(-?Infinity|NaN)')
_NULL = msgspec.Raw(b"null")
_INT64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_STRINGS = msgspec.json.Decoder(str)
_LISTS = msgspec.json.Decoder(list[msgspec.Raw])
_DICTS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ENCODER = msgspec.json.Encoder()


class Values:
    """One JSON value for each row. An absent one is null."""

    def __init__(self, raw: pa.Array) -> None:
        self.raw = raw

    @classmethod
    def of(cls, raws: Iterable[Any]) -> "Values":
        """Return the values that were decoded as `msgspec.Raw`."""
        return cls(split_lines(_ENCODER.encode_lines(raws)).view(pa.string()))

    @cached_property
    def kinds(self) -> Any:
        offsets = offsets_of(self.raw)
        return _KINDS.take(np.frombuffer(self.raw.buffers()[2] or b"", np.uint8).take(offsets[:-1]))

    def text(self) -> pa.Array:
        """Return each string's content, and any other value as it is written."""
        is_text, texts = self.kinds == TEXT, self.raw
        if is_text.any():
            bare = pc.binary_slice(texts.view(pa.binary()), 1, -1).view(pa.string())
            texts = bare if is_text.all() else pc.if_else(is_text, bare, texts)
            if b"\\" in bytes_of(texts):
                has_escapes = is_text & mask_of(pc.match_substring(texts, "\\"))
                contents = _STRINGS.decode_lines(_as_lines(self.raw.filter(has_escapes)))
                texts = pc.replace_with_mask(texts, has_escapes, pa.array(contents, pa.string()))
        is_null = self.kinds == NULL
        return pc.if_else(is_null, None, texts) if is_null.any() else texts

    def or_else(self, other: "Values") -> "Values":
        is_null = self.kinds == NULL
        return other if is_null.all() else Values(pc.if_else(is_null, other.raw, self.raw))

    def with_bytes_as_text(self) -> "Values":
        """Return the values with each array of bytes as a string. journald writes some text so."""
        if not (self.kinds == LIST).any():
            return self
        are_bytes = pc.match_substring_regex(self.raw, r"^\[(?:\s*(?:25[0-5]|2[0-4]\d|1?\d?\d)\s*,?)*\]$")
        arrays = self.raw.filter(are_bytes).to_pylist()
        texts = Values.of(strays.escape(bytes(json.loads(each))).decode() for each in arrays)
        return Values(pc.replace_with_mask(self.raw, are_bytes, texts.raw))

    def at(self, path: str) -> "Values":
        """Return what is at a path of keys and numbers of items, joined by dots."""
        found = Objects(self._only(OBJECT, "{}"), keys_of(path)).at(path)
        number, dot, rest = path.partition(".")
        if number.isdecimal() and (self.kinds == LIST).any():
            at, lists = int(number), _LISTS.decode_lines(self._only(LIST, "[]"))
            items = Values.of(each[at] if at < len(each) else _NULL for each in lists)
            found = found.or_else(items.at(rest) if dot else items)
        return found

    def field(self, name: str, path: str, columns: FileColumns, depth: int = 0) -> pa.Field:
        """Return the plainest field that holds the values. Those of several kinds are text."""
        kinds = set(np.unique(self._kinds_with_nan()).tolist()) - {NULL}
        if kinds == {NUMBER}:
            return columns[path].field(self.text()).with_name(name)
        kind = pa.string() if kinds else pa.null()
        if kinds == {TEXT}:
            texts = self.text()
            kind = times.type_of(pc.if_else(pc.equal(texts, ""), None, texts)) or kind
        elif kinds == {BOOLEAN}:
            kind = pa.bool_()
        elif kinds == {LIST} and depth < MAX_DEPTH:
            kind = pa.list_(self._items()[1].field("item", f"{path}.*", columns, depth + 1))
        elif kinds == {OBJECT} and depth < MAX_DEPTH:
            objects = Objects(self._only(OBJECT, "{}"), None)
            if len(objects.names) > MAX_FIELDS:
                kind = pa.map_(
                    pa.string(), objects.entries()[2].field("value", f"{path}.*", columns, depth + 1)
                )
            else:
                keys = objects.names
                kind = pa.struct([objects.named(k).field(k, f"{path}.{k}", columns, depth + 1) for k in keys])
        return pa.field(name, kind)

    def typed(self, kind: pa.DataType, path: str, columns: FileColumns) -> pa.Array:
        """Return the values in this type. Raises TooNarrow if one does not fit."""
        if kind == pa.string():
            return self.text()
        is_null = self.kinds == NULL
        kinds = self._kinds_with_nan() if pa.types.is_floating(kind) else self.kinds
        if (misfits := ~is_null & (kinds != _kind_for(kind))).any():
            cell = self.raw[int(misfits.argmax())].as_py()[:100]
            raise TooNarrow(f"{columns.path}, key {path}: {cell} does not fit the column's type, {kind}")
        if not pa.types.is_nested(kind):
            return columns[path].cast(self.text(), kind)
        mask = pa.array(is_null)
        if pa.types.is_list(kind):
            offsets, items = self._items()
            return pa.ListArray.from_arrays(
                offsets, items.typed(kind.value_type, f"{path}.*", columns), kind, mask=mask
            )
        objects = Objects(self._only(OBJECT, "{}"), None)
        if pa.types.is_map(kind):
            offsets, keys, items = objects.entries()
            typed = items.typed(kind.item_type, f"{path}.*", columns)
            return pa.MapArray.from_arrays(offsets, keys, typed, kind, mask=mask)
        if missed := {name.lower() for name in objects.names} - {each.name.lower() for each in kind}:
            raise TooNarrow(f"the sample had no key {path}.{min(missed)}")
        parts = [objects.named(each.name).typed(each.type, f"{path}.{each.name}", columns) for each in kind]
        if not parts:
            return pa.array([None if each else {} for each in is_null], kind)
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=mask)

    def _kinds_with_nan(self) -> Any:
        """Return the kinds, with NaN and the infinities as numbers. JSON has them only as strings."""
        if not (self.kinds == TEXT).any():
            return self.kinds
        return np.where(mask_of(pc.is_in(self.raw, _NOT_FINITE)), NUMBER, self.kinds)

    def _only(self, kind: int, other: str) -> bytes:
        """Return the values of one kind as lines, with `other` in place of the rest."""
        return _as_lines(pc.if_else(self.kinds == kind, self.raw, other))

    def _items(self) -> tuple[pa.Array, "Values"]:
        lists = _LISTS.decode_lines(self._only(LIST, "[]"))
        return _offsets(lists), Values.of(chain.from_iterable(lists))


class Objects:
    """The JSON objects on some lines."""

    def __init__(self, text: bytes, keys: Collection[str] | None, likely: Types = frozenset()) -> None:
        """Only these keys are decoded at once, which is far quicker than all.

        It is quicker still if some have their `likely` type on every line.
        """
        self._text, self._keys = text, frozenset(keys or ())
        picker = None if keys is None else _picker(self._keys)
        self._keys = self._keys if picker else frozenset()
        typed = all_objects(text, _picker(self._keys, likely)) if picker and likely else []
        self.types = {key: kind for key, kind in likely if typed and key in self._keys}
        self.decoded = Decoded(typed, {}) if typed else self._decode(picker) if picker else self._all

    def of_type(self, key: str, kind: type) -> pa.Array | None:
        """Return a column that was decoded as `int` or `str`, or else None."""
        if self.types.get(key) is not kind:
            return None
        items = map(attrgetter(_attribute(key)), objects := self.decoded.values)
        if kind is int:
            return pa.array(np.fromiter(items, np.int64, len(objects)))
        return pa.array(list(items), pa.string())

    def at(self, path: str) -> Values:
        """Return what is at a path. A dot leads into an object or an array, or is part of a key."""
        found = None
        for key in sorted(keys_of(path), key=len, reverse=True):
            below = self.exactly(key)
            if key != path and not (below.kinds == NULL).all():
                below = below.at(path[len(key) + 1 :])
            found = below if found is None else found.or_else(below)
            if not (found.kinds == NULL).any():
                break
        assert found
        return found

    def exactly(self, key: str) -> Values:
        if key in self._keys:
            return Values.of(map(attrgetter(_attribute(key)), self.decoded.values))
        return Values.of(map(methodcaller("get", key, _NULL), self._all.values))

    def named(self, name: str) -> Values:
        """Return a column by its path, or else by its name in a table, which matches across case."""
        found = self.at(name)
        if (found.kinds == NULL).any() and self._may_spell_otherwise(name):
            for key in self._spellings.get(name.lower(), ()):
                found = found.or_else(self.exactly(key))
        return found

    @cached_property
    def names(self) -> list[str]:
        """The names of the columns. Keys that differ only in case are one, unless an object has both."""
        return [
            keys[0] if keys[0].lower() == name else f"{keys[0]}_{name.rpartition('_')[2]}"
            for name, keys in self._spellings.items()
        ]

    def entries(self) -> tuple[pa.Array, pa.Array, Values]:
        """Return the offsets, the keys and the values of all objects, as a map holds them."""
        dicts = self._all.values
        keys = pa.array(chain.from_iterable(dicts), pa.string())
        return _offsets(dicts), keys, Values.of(chain.from_iterable(map(dict.values, dicts)))

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        """The keys of each column, by its name in lower case."""
        found: dict[str, list[str]] = {}
        for key in dict.fromkeys(chain.from_iterable(self._all.values)):
            found.setdefault(key.lower(), []).append(key)
        for name, keys in list(found.items()):
            if len(keys) > 1 and any(len(each.keys() & keys) > 1 for each in self._all.values):
                first, *others = sorted(keys, reverse=True)
                found |= {name: [first]} | {f"{name}_{at}": [key] for at, key in enumerate(others, 1)}
        return found

    def _may_spell_otherwise(self, name: str) -> bool:
        if not self._keys or not name.isascii() or len(name) > 100:
            return True
        stem = re.sub(r"_\d$", "", name)
        others = [f"(?i:{re.escape(stem)})"] if stem != name else []
        for at, letter in enumerate(name):
            if letter.isalpha():
                others.append(f"{re.escape(name[:at])}{letter.swapcase()}(?i:{re.escape(name[at + 1 :])})")
        return bool(
            pc.match_substring_regex(one_value(self._text), rf'"(?:{"|".join(others)})"\s*:').true_count
        )

    @cached_property
    def _all(self) -> Decoded:
        return self._decode(_DICTS)

    def _decode(self, decoder: "msgspec.json.Decoder[Any]") -> Decoded:
        return decode(
            self._text,
            decoder,
            lambda line: decoder.decode(_TOKEN.sub(_standard, line.removeprefix(b"\xef\xbb\xbf"))),
        )


def keys_of(path: str) -> list[str]:
    """Return the keys with which a path may start."""
    return [*(path[: dot.start()] for dot in re.finditer(r"\.", path)), path]


def _standard(token: re.Match[bytes]) -> bytes:
    """Return NaN or an infinity as a string, and a string without the halves of surrogate pairs."""
    if token[1] or b"\\u" not in token[0]:
        return b'"%b"' % token[1] if token[1] else token[0]
    text = json.loads(token[0])
    if not (halves := re.findall("[\ud800-\udfff]", text)):
        return token[0]
    are_bytes = all("\udc80" <= half <= "\udcff" for half in halves)
    return _ENCODER.encode(
        strays.escape(text.encode(errors="surrogateescape" if are_bytes else "surrogatepass")).decode()
    )


@lru_cache(maxsize=32)
def _picker(keys: frozenset[str], likely: Types = frozenset()) -> Any:
    """Return a decoder of objects that keeps only these keys, or None if it cannot name one of them."""
    types: dict[str, Any] = {key: _INT64 if kind is int else kind for key, kind in likely}
    fields = [
        (_attribute(key), types[key], msgspec.field(name=key))
        if key in types
        else (_attribute(key), msgspec.Raw, msgspec.field(name=key, default=_NULL))
        for key in keys
    ]
    try:
        return msgspec.json.Decoder(msgspec.defstruct("Picked", fields, kw_only=True, gc=False))
    except ValueError:  # a key with a quote in it
        return None


def _attribute(key: str) -> str:
    return f"key_{key.encode().hex()}"


def _kind_for(kind: pa.DataType) -> int:
    if pa.types.is_nested(kind):
        return LIST if pa.types.is_list(kind) else OBJECT
    return TEXT if pa.types.is_temporal(kind) else BOOLEAN if kind == pa.bool_() else NUMBER


def _as_lines(raw: pa.Array) -> bytes:
    return bytes_of(pc.binary_join_element_wise(raw, "", "\n"))


def _offsets(groups: Sequence[Any]) -> pa.Array:
    return pa.array(np.cumsum([0, *map(len, groups)]), pa.int32())
