"""Decides which beats count towards a wait, by how late the peer's own timer is.

On a starved machine a handshake takes dozens of turns at the CPU, each as late as the timer. Waits of
a fixed length would then end in new dials and probes, which starve it further.
"""

from typing import NamedTuple

from p2pmr.queries.node.events import BEAT

HARMLESS_LAG = 0.025
"""With twice this lag, every second beat counts."""
STALL_SECONDS = 1.0
_MEMORY = 0.75


class LagMeter(NamedTuple):
    lag: float = 0.0
    credit: float = 0.0
    counts: bool = True

    def after(self, lateness: float) -> "LagMeter":
        """Return the meter after a beat that came this many seconds late."""
        lag = _MEMORY * self.lag + (1 - _MEMORY) * min(lateness, 4 * BEAT)
        credit = min(self.credit, 1.0) + HARMLESS_LAG / max(lag, HARMLESS_LAG)
        counts = credit >= 1 and lateness < BEAT
        return LagMeter(lag, credit - counts, counts)
