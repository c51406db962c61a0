"""What the proxy says about itself: /health, /metrics and the lines printed when it stops."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from jc_pipeline.core.figures import usd
from jc_pipeline.proxy.recorder_link import RecorderLink
from jc_pipeline.router.live.calls import LiveCalls

if TYPE_CHECKING:
    from jc_pipeline.router.router import Router

_CANDIDATE_COUNTERS = {
    "attempted": "Requests put to the candidate.",
    "answered": "Requests that it answered in full.",
    "failed": "Requests that it failed.",
    "dropped": "Requests that met a full queue or a shutdown.",
}


class Status(Collector):
    def __init__(self, link: RecorderLink, router: "Router | None", calls: LiveCalls) -> None:
        self._link, self._router, self._calls = link, router, calls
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

    def _switched_off(self) -> list[str]:
        return sorted(name for name, each in self._router.status().items() if each.switched_off) if self._router else []

    def _reasons(self) -> dict[str, dict[str, int]]:
        return self._router.tally.reasons() if self._router else {}

    def _saved_usd(self) -> dict[str, float]:
        return dict(self._router.tally.saved_usd()) if self._router else {}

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
            "policy": self._router and self._router.decider.key,
            "sites": self._reasons(),
            "saved_usd": self._saved_usd(),
            "faults": self._calls.faults,
            "candidates": msgspec.to_builtins(self._link.counts.candidates),
        }

    def summary(self) -> str:
        outcomes = [f"{count:,} {name.replace('_', ' ')}" for name, count in self._outcomes().items() if count]
        lines = [f"Requests: {self.requests.total():,}" + (f" ({', '.join(outcomes)})." if outcomes else ".")]
        lines += [
            f"{name}: " + ", ".join(f"{getattr(counts, counter):,} {counter}" for counter in _CANDIDATE_COUNTERS) + "."
            for name, counts in self._link.counts.candidates.items()
        ]
        if saved := self._saved_usd():
            lines.append(f"Routing saved about {usd(sum(saved.values()))}, at the study's cost per call.")
        lines += [f"The routing of {choice_id} is switched off." for choice_id in self._switched_off()]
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
        yield _by("choice", GaugeMetricFamily, "switched_off", "Choices that the audit or the trial stopped.", off)
        calls = CounterMetricFamily("jcp_shadow_calls", "Routed, or why not.", labels=["site", "reason"])
        for site, reasons in self._reasons().items():
            for reason, count in reasons.items():
                calls.add_metric([site, reason], count)
        yield calls
        yield _by(
            "site", GaugeMetricFamily, "saved_usd", "An estimate, at the study's cost per call.", self._saved_usd()
        )
        yield CounterMetricFamily("jcp_shadow_faults", "Calls passed on after a fault of ours.", self._calls.faults)
        yield GaugeMetricFamily("jcp_shadow_backlog", "Requests waiting to be recorded.", self._link.backlog)
        yield CounterMetricFamily("jcp_shadow_recorder_restarts", "Restarts of the recorder.", self._link.restarts)

    async def health(self, _request: web.Request) -> web.Response:
        return web.json_response(self.snapshot())

    async def metrics(self, _request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_LATEST})


def _by(
    label: str, kind: type[CounterMetricFamily | GaugeMetricFamily], name: str, about: str, values: Mapping[str, float]
) -> Metric:
    family = kind(f"jcp_shadow_{name}", about, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
