"""Lines of any form."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from p2pmr.files.file import File
from p2pmr.tables.formats import TIMESTAMP, Parser, Rows, TextFormat


class LineRows(Rows):
    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self.starts = np.flatnonzero(self.filled())

    def names(self) -> Sequence[str]:
        return ["text"]

    def column(self, name: str) -> pa.Array | None:
        return self.texts() if name == "text" else None


class Lines(TextFormat, Parser):
    """Each line that is not blank is a row."""

    time_column = "time"
    other_columns = ()
    schema = pa.schema({"time": TIMESTAMP, "text": pa.string()})

    def settle(self, file: File, head: bytes) -> Parser:
        return self

    def parse(self, text: bytes, names: Sequence[str] | None) -> Rows:
        return LineRows(text)
