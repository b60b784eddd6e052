"""Turns Arrow tables and schemas into the bytes that travel in a value, and back."""

import pyarrow as pa

from p2pmr.errors import BadInput

COMPRESS_FROM_BYTES = 1 << 20


def table_bytes(table: pa.Table) -> bytes:
    """Return the table as an Arrow IPC stream."""
    compression = "lz4" if table.nbytes >= COMPRESS_FROM_BYTES else None
    sink, options = (
        pa.BufferOutputStream(),
        pa.ipc.IpcWriteOptions(compression=compression, use_threads=False),
    )
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def table_from(data: bytes) -> pa.Table:
    """Return the table in an Arrow IPC stream. It is checked in full, since DuckDB trusts its offsets."""
    try:
        table = pa.ipc.open_stream(data, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"not an Arrow IPC stream: {error}") from None
    return table


def schema_bytes(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


def schema_from(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))
