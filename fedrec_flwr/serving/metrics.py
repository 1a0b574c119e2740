"""What `/metrics` tells Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

from fedrec_flwr.runs.ages import age_of
from fedrec_flwr.runs.promotion import Cause
from fedrec_flwr.serving.following import Follower

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    """Of one service."""

    def __init__(self, follower: Follower) -> None:
        self._follower, self.registry = follower, CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)
        count = Counter("fedrec_requests", "Replies.", ["route", "status"], registry=self.registry)
        seconds = Histogram(
            "fedrec_request_seconds",
            "Time to reply.",
            ["route"],
            registry=self.registry,
            buckets=_SECONDS,
        )
        self._count, self._seconds = cache(count.labels), cache(seconds.labels)

    def replied(self, route: str, status: int, seconds: float) -> None:
        """`route` must never be text that a client chose."""
        self._count(route, status).inc()
        self._seconds(route).observe(seconds)

    def collect(self) -> Iterator[Metric]:
        """The service's state, when Prometheus asks."""
        follower, served = self._follower, self._follower.served
        swaps = "Changes of the run or the data since the start.", follower.swaps
        prepared = sum(len(one.prepared) for one in (served, *served.sites.values()))
        gauges = {
            "users": ("Known users.", served.users),
            "items": ("Items in the catalogue.", len(served.ids)),
            "prepared_lists": ("Lists that are scored already.", prepared),
            "swaps": swaps,
            "stale": ("1 while a newer run or newer data is unusable.", bool(follower.problem)),
        }
        moments = {
            "model": ("Since the served run finished.", follower.finished),
            "data": ("Since the newest row that it was trained on.", follower.data_end),
            "rows": ("Since the newest row that is served.", follower.rows_end),
        }
        for name, (meaning, moment) in moments.items():
            if moment:
                yield GaugeMetricFamily(f"fedrec_{name}_age_seconds", meaning, age_of(moment))
        meaning = "1 for the cause why the latest run is not promoted."
        causes = GaugeMetricFamily("fedrec_held_back", meaning, labels=["cause"])
        hold = follower.held_back and follower.held_back.hold
        for cause in Cause:
            causes.add_metric([cause], bool(hold and hold.cause == cause))
        yield causes
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"fedrec_{name}", meaning, value)
        yield CounterMetricFamily("fedrec_swaps_total", *swaps)
