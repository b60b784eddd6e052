"""Log lines with named fields, such as a query's or a job's id, as text or as JSON."""

import json
import logging
import os
import time
from typing import Any

_log = logging.getLogger("p2pmr")
_HANDED_DOWN = "_P2PMR_LOGS"


def info(message: str, **fields: Any) -> None:
    if _log.isEnabledFor(logging.INFO):
        _log.info(_Line(message, fields))


def warning(message: str, **fields: Any) -> None:
    _log.warning(_Line(message, fields))


def configure(log_format: str = "text", log_level: str = "info") -> None:
    """Send log lines to stderr, as a command that serves does. A program configures its own logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(log_format == "json"))
    logging.basicConfig(handlers=[handler], force=True)
    _log.setLevel(log_level.upper())
    os.environ[_HANDED_DOWN] = f"{log_format} {log_level}"


def configure_as_parent() -> None:
    """Log in the format and at the level of the parent process, if that logs."""
    if settings := os.environ.get(_HANDED_DOWN):
        configure(*settings.split())


def leave_out(field: str) -> None:
    """Drop this field from every line that this process logs."""

    def drop(record: logging.LogRecord) -> bool:
        if isinstance(record.msg, _Line):
            record.msg.fields.pop(field, None)
        return True

    _log.addFilter(drop)


def are_wanted() -> bool:
    """Say whether logging is configured. It is not in a command that reports in its own words."""
    return _log.level != logging.NOTSET


class _Line:
    def __init__(self, message: str, fields: dict[str, Any]) -> None:
        self.message, self.fields = message, fields

    def __str__(self) -> str:
        # Other peers' words end up here, and must not forge a line or drive a terminal.
        message = self.message if self.message.isprintable() else json.dumps(self.message)
        return " ".join([message, *(f"{key}={json.dumps(value)}" for key, value in self.fields.items())])


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        line = record.msg if isinstance(record.msg, _Line) else _Line(record.getMessage(), {})
        if record.exc_info:
            line = _Line(line.message, line.fields | {"traceback": self.formatException(record.exc_info)})
        when = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created)) + f".{int(record.msecs):03}Z"
        level = record.levelname.lower()
        if self._as_json:
            return json.dumps({"time": when, "level": level, "message": line.message, **line.fields})
        return f"{when} {level} {line}"
