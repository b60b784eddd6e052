"""Reads times as logs, tables and people write them. A time is a count of microseconds since 1970 in UTC.

This module loads neither Arrow nor NumPy. `clock` reads the times of a file's lines, and `cells` those of a
column.
"""

from p2pmr.tables.times.bounds import Window, bound, seconds_in, window_of
from p2pmr.tables.times.detection import TIME_NAMES
from p2pmr.tables.times.forms import DateOrder
from p2pmr.tables.times.zones import zone_named

__all__ = ["TIME_NAMES", "DateOrder", "Window", "bound", "seconds_in", "window_of", "zone_named"]
