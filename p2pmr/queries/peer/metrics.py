"""Serves a peer's Prometheus metrics. A scrape reads the node from its own thread, as it is immutable."""

from collections import Counter
from collections.abc import Callable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from p2pmr.common.addresses import Address
from p2pmr.errors import BadInput
from p2pmr.queries.peer.driver import Driver
from p2pmr.queries.trust.keyring import Keyring

_BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


class Metrics:
    def __init__(
        self, listen: Address, driver: Driver, keyring: Keyring, refusals: Callable[[], int]
    ) -> None:
        self._driver, self._keyring, self._refusals = driver, keyring, refusals
        registry = prometheus.CollectorRegistry(auto_describe=True)
        self._seconds = prometheus.Histogram(
            "p2pmr_query_seconds",
            "Queries that this peer was the entry of.",
            ["task", "outcome"],
            registry=registry,
            buckets=_BUCKETS,
        )
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)
        try:
            self._server, self._thread = prometheus.start_http_server(listen.port, listen.host, registry)
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "bad host name")
            raise BadInput(f"cannot serve metrics on {listen}: {cause}") from None
        self.address = listen._replace(port=self._server.server_port)

    def observe(self, task: str, outcome: str, seconds: float) -> None:
        """Record one query. Callers choose the task's name, so only a known task gets a label of its own."""
        known = task in self._driver.node.queries.tasks
        self._seconds.labels(task if known else "other", outcome).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        driver, node = self._driver, self._driver.node
        members = GaugeMetricFamily("p2pmr_members", "Peers in this peer's table.", labels=["status"])
        found = Counter(member.status.name.lower() for member in node.membership.table.expected())
        for status in ("alive", "dead", "stopped"):
            members.add_metric([status], found[status])
        yield members
        yield GaugeMetricFamily("p2pmr_ready", "1 if the peer takes queries.", int(not node.not_ready()))
        yield GaugeMetricFamily("p2pmr_links", "Links to other peers.", len(driver.links))
        yield GaugeMetricFamily("p2pmr_requests", "Queries in flight here.", len(node.queries.computations))
        yield CounterMetricFamily("p2pmr_maps", "Maps that have ended here.", driver.maps)
        yield CounterMetricFamily(
            "p2pmr_failed_maps", "Those that failed or ran out of time.", driver.failed_maps
        )
        yield CounterMetricFamily(
            "p2pmr_refused_calls", "For an expired, revoked or too low role.", self._refusals()
        )
        if holder := self._keyring.holder:
            yield GaugeMetricFamily("p2pmr_certificate_expiry_seconds", "Since 1970.", holder.expires)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()
