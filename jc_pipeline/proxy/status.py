"""What the proxy says about itself: /health, /metrics and the lines printed when it stops."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jc_pipeline.proxy.recorder_link import RecorderLink

_CANDIDATE_COUNTERS = {
    "attempted": "Requests put to the candidate.",
    "answered": "Requests that it answered in full.",
    "failed": "Requests that it failed.",
    "dropped": "Requests that met a full queue or a shutdown.",
}


class Status(Collector):
    def __init__(self, link: RecorderLink, switched_off: Callable[[], list[str]]) -> None:
        self._link = link
        self._switched_off = switched_off
        self.requests: Counter[str] = Counter()
        self.not_sampled = 0
        self.too_large = 0
        self.routed = 0
        self.escalated = 0
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self.upstream_seconds = Histogram(
            "jcp_shadow_upstream_seconds", "The upstream's latency on understood paths.", registry=self._registry
        )

    def _outcomes(self) -> dict[str, int]:
        counts = self._link.counts
        return {
            "recorded": counts.recorded,
            "chat_calls": counts.chat_calls,
            "upstream_failures": counts.upstream_failures,
            "retries": counts.retries,
            "not_understood": counts.not_understood + self.too_large,
            "not_sampled": self.not_sampled,
            "lost": counts.unwritten + self._link.lost,
            "routed": self.routed,
            "escalated": self.escalated,
        }

    def snapshot(self) -> dict[str, Any]:
        return {
            "status": "ok",
            "recording": self._link.running,
            "requests": self.requests.total(),
            "backlog": self._link.backlog,
            **self._outcomes(),
            "switched_off": self._switched_off(),
            "candidates": msgspec.to_builtins(self._link.counts.candidates),
        }

    def summary(self) -> str:
        outcomes = [f"{count:,} {name.replace('_', ' ')}" for name, count in self._outcomes().items() if count]
        lines = [f"Requests: {self.requests.total():,}" + (f" ({', '.join(outcomes)})." if outcomes else ".")]
        lines += [
            f"{name}: " + ", ".join(f"{getattr(counts, counter):,} {counter}" for counter in _CANDIDATE_COUNTERS) + "."
            for name, counts in self._link.counts.candidates.items()
        ]
        lines += [f"The audit switched off the routing of {choice_id}." for choice_id in self._switched_off()]
        return "\n".join(lines)

    def collect(self) -> Iterator[Metric]:
        yield _by("api", CounterMetricFamily, "requests", "Requests from the app.", self.requests)
        yield _by("outcome", CounterMetricFamily, "outcomes", "What became of understood paths.", self._outcomes())
        candidates = self._link.counts.candidates
        for counter, about in _CANDIDATE_COUNTERS.items():
            values = {name: getattr(counts, counter) for name, counts in candidates.items()}
            yield _by("candidate", CounterMetricFamily, f"candidate_{counter}", about, values)
        waiting = {name: counts.waiting for name, counts in candidates.items()}
        yield _by("candidate", GaugeMetricFamily, "candidate_waiting", "Requests queued or in flight.", waiting)
        off = dict.fromkeys(self._switched_off(), 1)
        yield _by("choice", GaugeMetricFamily, "switched_off", "Choices that the audit stopped routing.", off)
        yield GaugeMetricFamily("jcp_shadow_backlog", "Requests waiting to be recorded.", self._link.backlog)
        yield CounterMetricFamily("jcp_shadow_recorder_restarts", "Restarts of the recorder.", self._link.restarts)

    async def health(self, _request: web.Request) -> web.Response:
        return web.json_response(self.snapshot())

    async def metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _by(
    label: str, kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, about: str, values: dict[str, int]
) -> Metric:
    family = kind(f"jcp_shadow_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
