"""The columns that come from a file's path: `filename`, and Hive's folder columns."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from p2pmr.files.file import File
from p2pmr.files.reader import Reader
from p2pmr.tables import hive, strays
from p2pmr.tables.source import FILENAME, Source, TooNarrow

WITH_FOLDER_COLUMNS = ("csv", "json")
"""The formats of text that have Hive's folder columns."""
_AFTER_ALL_OTHERS = 1 << 20


class PathColumns:
    """Gives the path's columns of a source's files. A file's own column hides a folder's of that name."""

    def __init__(self, reader: Reader, source: Source) -> None:
        self._folders = hive.Folders(source.paths, reader.bases())

    def names(self, files: Iterable[File]) -> list[str]:
        """Return the names of the folder columns."""
        return [name for file in files for name in self._folders.texts(file.name)]

    def added_to(self, schema: pa.Schema, files: Iterable[File]) -> pa.Schema:
        """Return `schema` with the folder columns of these files after its own."""
        own = {name.lower() for name in schema.names}
        kinds = hive.kinds(self._folders.texts(file.name) for file in files)
        for place, (name, kind) in enumerate(kinds.items(), _AFTER_ALL_OTHERS):
            if name.lower() not in own:
                own.add(name.lower())
                schema = schema.append(
                    pa.field(name, pa.type_for_alias(kind), metadata={"place": str(place)})
                )
        return schema

    def column(self, field: pa.Field, files: Sequence[File]) -> pa.Array:
        """Return one value for each file, null if its path has no such column. May raise TooNarrow."""
        if field.name == FILENAME:
            return pa.array([strays.escape(file.path) for file in files], pa.string()).cast(field.type)
        texts = [self._text(file, field.name.lower()) for file in files]
        if texts.count(None) == len(texts):
            return pa.nulls(len(texts), field.type)
        kind = hive.kinds({"": text} for text in texts)[""]
        try:
            # Text that reads as another kind is cast only to a wider type of the same family.
            if not (field.type == pa.string() or _family(pa.type_for_alias(kind)) == _family(field.type)):
                raise pa.ArrowInvalid
            return pa.array(texts, pa.string()).cast(field.type)
        except pa.ArrowException:
            raise TooNarrow(
                f"{files[0].name}: the folder's value of {field.name} does not fit its type, {field.type}"
            ) from None

    def _text(self, file: File, name: str) -> str | None:
        return {key.lower(): text for key, text in self._folders.texts(file.name).items()}.get(name)


def _family(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    return "time" if pa.types.is_temporal(kind) else str(kind)
