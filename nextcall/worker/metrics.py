"""Prometheus metrics for runs, by job name, beside the SDK's own."""

from collections.abc import Iterable

from temporalio.common import MetricMeter
from temporalio.runtime import PrometheusConfig, Runtime, TelemetryConfig

from nextcall.base.clock import clock
from nextcall.base.errors import InvalidError
from nextcall.client.server import new_runtime
from nextcall.declaring.registry import Registry
from nextcall.worker.child.messages import Measurement


class Metrics:
    def __init__(self, meter: MetricMeter, registry: Registry) -> None:
        self._registry = registry
        self._runs = meter.create_counter("nextcall_runs_total", "Runs, by how they ended")
        self._took = meter.create_histogram_float("nextcall_run_seconds", "How long runs take")
        self._late = meter.create_histogram_float(
            "nextcall_lateness_seconds", "From when a first attempt was due until it began"
        )
        self._success = meter.create_gauge_float(
            "nextcall_last_success_timestamp_seconds", "When a run last succeeded in this worker"
        )
        self._skipped = meter.create_counter(
            "nextcall_skipped_firings_total", "Cron firings that did not run"
        )
        self._dead = meter.create_counter("nextcall_dead_jobs_total", "Jobs that became dead")
        self._contact = meter.create_gauge_float(
            "nextcall_last_contact_timestamp_seconds", "When Temporal last answered this worker"
        )

    def note_contact(self, answered_at: float) -> None:
        """`answered_at` is by the monotonic clock. A worker that never had an answer shows 0."""
        self._contact.set(max(0.0, clock.at(answered_at)), {"app": self._registry.app})

    def count_dead(self, name: str, jobs: int) -> None:
        self._dead.add(jobs, self._labels(name))

    def count_skipped(self, name: str, firings: int) -> None:
        if firings:
            self._skipped.add(firings, self._labels(name))

    def _labels(self, name: str) -> dict[str, str]:
        """Return a job's labels.

        Undeclared names share one, because each label value costs memory.
        """
        known = self._registry.find(name)
        return {"app": self._registry.app, "name": known.name if known else "(unknown)"}

    def observe(self, measurements: Iterable[Measurement]) -> None:
        for run in measurements:
            labels = self._labels(run.name)
            self._runs.add(1, labels | {"outcome": run.ending})
            self._took.record(run.seconds, labels)
            if run.lateness is not None:
                self._late.record(run.lateness, labels)
            if run.ending == "ok":
                self._success.set(clock.now(), labels)


def runtime_serving(address: str) -> Runtime:
    buckets = (0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 1800.0)
    config = PrometheusConfig(
        f"127.0.0.1{address}"
        if address.startswith(":")
        else address.replace("localhost", "127.0.0.1"),
        durations_as_seconds=True,
        histogram_bucket_overrides=dict.fromkeys(("run_seconds", "lateness_seconds"), buckets),
    )
    try:
        return new_runtime(TelemetryConfig(metrics=config))
    except (ValueError, RuntimeError) as error:
        raise InvalidError(
            f"cannot serve metrics on {address!r}: {error}; write a free one like 127.0.0.1:9464"
        ) from None
