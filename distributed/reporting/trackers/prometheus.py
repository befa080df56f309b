"""Serves a run's summary as Prometheus metrics."""

import contextlib
import socket
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Metric, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from distributed.config.errors import SettingsError, option

Summary = Mapping[str, Any]
USEFUL_COLLECTORS = "rollcast_useful_collectors"
_COUNTERS = {
    "env_steps": "Environment steps trained on.",
    "updates": "Updates made; with a replay, gradient steps.",
    "episodes": "Training episodes finished.",
    "worker_restarts": "Environment workers that were replaced.",
    "non_finite_unrolls": "Unrolls that were dropped for a NaN or an infinity.",
}
_GAUGES = {
    "total_timesteps": "The run's budget of steps.",
    "steps_per_s": "The recent rate of training.",
    "train_return": "The mean return of the last 100 training episodes.",
    "last_eval_return": "The newest score.",
    "best_eval_return": "The best score.",
    "collectors": "Collectors that are alive.",
    "useful_collectors": "How many collectors the learner could use.",
    "queue_fill": "How full the queue or the replay is, from 0 to 1.",
    "learner_memory_mb": "The learner's resident memory.",
}


@contextlib.contextmanager
def serving_metrics(read_summary: Callable[[], Summary], port: int, listen: str) -> Iterator[None]:
    """Answers on `port` while the block lasts, reading the summary afresh for each scrape."""
    with _serving(_SummaryCollector(read_summary), port, listen):
        yield


@contextlib.contextmanager
def serving_idle_metric(has_learner: Callable[[], bool], port: int, listen: str) -> Iterator[None]:
    """Reports that no collector is useful while there is no learner to report a number.

    An autoscaler whose metric is missing keeps the size that it has.
    """
    with _serving(_IdleCollector(has_learner), port, listen):
        yield


@contextlib.contextmanager
def _serving(collector: Collector, port: int, listen: str) -> Iterator[None]:
    if listen not in ("loopback", "all"):
        raise SettingsError(f"{option('metrics_listen')} must be loopback or all, not {listen!r}.")
    if not (isinstance(port, int) and 1 <= port <= 65_535):
        raise SettingsError(f"{option('metrics_port')} must be from 1 to 65535, not {port!r}.")
    registry = CollectorRegistry()
    registry.register(collector)
    try:
        server, _ = start_http_server(port, _host(listen), registry)
    except OSError as error:
        raise SettingsError(
            f"Cannot serve metrics on port {port}: {error.strerror}. Give another "
            f"{option('metrics_port')}."
        ) from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


def _host(listen: str) -> str:
    if listen == "loopback":
        return "127.0.0.1"
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"


class _IdleCollector(Collector):
    def __init__(self, has_learner: Callable[[], bool]) -> None:
        self._has_learner = has_learner

    def collect(self) -> Iterator[Metric]:
        if not self._has_learner():
            yield GaugeMetricFamily(USEFUL_COLLECTORS, _GAUGES["useful_collectors"], value=0)


class _SummaryCollector(Collector):
    def __init__(self, read_summary: Callable[[], Summary]) -> None:
        self._read_summary = read_summary

    def collect(self) -> Iterator[Metric]:
        summary = self._read_summary()
        gauges = summary.get("gauges", {})
        values = {**gauges, **summary}
        for family, docs in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, doc in docs.items():
                if values.get(name) is not None:
                    yield family(f"rollcast_{name}", doc, value=values[name])

        state = GaugeMetricFamily("rollcast_state", "1 for the run's state.", labels=["state"])
        state.add_metric([summary.get("state", "starting")], 1)
        steps = CounterMetricFamily("rollcast_steps", "Steps by their fate.", labels=["fate"])
        for fate, count in summary.get("steps", {}).items():
            steps.add_metric([fate], count)
        seconds = CounterMetricFamily(
            "rollcast_phase_seconds", "Where each role's time went.", labels=["role", "phase"]
        )
        for role, phases in summary.get("timers", {}).items():
            for phase, spent in phases.items():
                seconds.add_metric([role, phase], spent)
        scalars = GaugeMetricFamily(
            "rollcast_scalar", "The newest row of metrics.csv.", labels=["name"]
        )
        for name, value in gauges.items():
            if "/" in name and value is not None:
                scalars.add_metric([name], value)
        yield from (state, steps, seconds, scalars)
