"""Decodes each line of a text as one JSON value."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np

_ANY = msgspec.json.Decoder()
_PROBLEMS = {b"": "", b"[": "an array over several lines; jq -c '.[]' makes JSON Lines of it"}


class Decoded(NamedTuple):
    values: list[Any]
    """One for each line that holds one."""
    problems: dict[int, str]
    """For each other line, by its number from 0. A blank line's is empty."""

    def lines(self) -> Any:
        """Return the number of each value's line."""
        lines = np.arange(len(self.values) + len(self.problems))
        return np.delete(lines, list(self.problems)) if self.problems else lines


def _as_python_does(line: bytes) -> Any:
    """Decode a line that may hold NaN or stray bytes, or start with the mark of a file that was joined."""
    return json.loads(line.decode(errors="surrogateescape").lstrip("\ufeff"))


def all_objects(text: bytes, decoder: "msgspec.json.Decoder[Any]") -> list[Any]:
    """Return the object on each line, or nothing unless each line is one that the decoder takes."""
    codes = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    # The decoder takes any space between values. No value holds }{, so none of these lines can run on.
    if (codes.take(ends - 1) == ord("}")).all() and (codes.take(ends[:-1] + 1) == ord("{")).all():
        with suppress(ValueError, RecursionError):
            if len(objects := decoder.decode_lines(text)) == len(ends):
                return objects
    return []


def values_of(text: bytes, keys: frozenset[str]) -> dict[str, list[Any]]:
    """Return each key's value on every line, or None where it is absent. It is empty as `all_objects` is."""
    decoder, fields = _decoder_of(keys)
    objects = all_objects(text, decoder) if decoder else []
    return {key: _getter(field)(objects) for field, key in fields.items() if objects}


@lru_cache(256)
def _getter(field: str) -> Callable[[list[Any]], list[Any]]:
    """Return a function that lists a field of many objects, in a third of the time of `attrgetter`."""
    assert field.isidentifier()
    getter: Callable[[list[Any]], list[Any]] = eval(f"lambda objects: [each.{field} for each in objects]")
    return getter


@lru_cache(4)
def _decoder_of(keys: frozenset[str]) -> tuple["msgspec.json.Decoder[Any] | None", dict[str, str]]:
    """Return a decoder that skips all other keys, and the key in each field of its objects."""
    fields = {f"key{number}": key for number, key in enumerate(keys)}
    try:
        kind = msgspec.defstruct("Some", [(field, Any, None) for field in fields], rename=fields, gc=False)
        return msgspec.json.Decoder(kind), fields
    except ValueError:  # a key with a quote in it
        return None, fields


def decode(
    text: bytes, decoder: "msgspec.json.Decoder[Any]" = _ANY, retry: Callable[[bytes], Any] = _as_python_does
) -> Decoded:
    """Return the values of whole lines. `retry` gets each line that the decoder refuses."""
    if objects := all_objects(text, decoder):
        return Decoded(objects, {})
    lines = text.split(b"\n")[:-1]
    values, problems = found = Decoded([], {})
    rest = map(decoder.decode, lines)
    while len(values) + len(problems) < len(lines):
        try:
            values.extend(rest)  # keeps what came before an error
        except (ValueError, RecursionError):
            line = lines[number := len(values) + len(problems)]
            try:
                values.append(retry(line))
            except (ValueError, RecursionError) as error:
                problems[number] = _PROBLEMS.get(line.strip(), str(getattr(error, "msg", error)))
    return found
