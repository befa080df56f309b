"""A collector of a cluster's job does not end that job by crashing, or by being early."""

import signal
import socket
import threading

import pytest

from distributed.config.errors import DeadlineError, Interrupted, RollcastError, SettingsError
from distributed.config.settings.options import LaunchOptions
from distributed.launchers.cluster import pool
from distributed.launchers.cluster.slurm.node import TIME_SIGNAL, requeued_at_time_limit
from distributed.storage.directory import RunDirectory
from distributed.transport.addresses import Address


@pytest.fixture
def server():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.fixture
def collect(server, tmp_path, monkeypatch):
    """Runs collectors that exit with these statuses in turn, and returns each one's flags."""
    monkeypatch.setattr(pool, "_POLL_S", 0.02)
    python, starts = tmp_path / "python", tmp_path / "starts"
    monkeypatch.setattr(pool.sys, "executable", str(python))

    def collect(*statuses, patience_s=30):
        python.write_text(
            f'#!/bin/bash\necho "$@" >> {starts}\nstatuses=(- {" ".join(map(str, statuses))})\n'
            f"exit ${{statuses[$(wc -l < {starts})]}}"
        )
        python.chmod(0o755)
        address = Address(*server.getsockname(), "")
        primary = pool.Primary([Address("shard", 1, ""), address], 1, ["--gin_files=run.gin"])
        pool.keep_collecting(lambda: primary, LaunchOptions(), patience_s, 5, task=5)
        return starts.read_text().splitlines()

    return collect


def test_a_collector_that_crashes_is_started_again(server, collect):
    server.listen()
    first, *others = collect(1, 139, 0)
    assert others == [first] * 2
    assert "--gin_files=run.gin --task=5 --replay_buffer_server_address=shard:1" in first


def test_one_that_keeps_crashing_leaves_without_failing_the_job(server, collect, caplog):
    server.listen()
    assert len(collect(*[1] * 9)) == 1 + LaunchOptions().max_restarts
    assert "goes on without it" in caplog.text


def test_a_refusal_ends_the_job(server, collect):
    server.listen()
    with pytest.raises(SettingsError, match="cannot join"):
        collect(2)


def test_none_starts_before_a_late_primary_and_the_wait_has_a_deadline(server, collect, tmp_path):
    with pytest.raises(DeadlineError, match="--primary_timeout"):
        collect(0, patience_s=0.2)
    assert not (tmp_path / "starts").exists()
    threading.Timer(0.3, server.listen).start()
    assert len(collect(0)) == 1


def test_a_job_that_gets_nowhere_in_its_time_is_not_requeued(tmp_path):
    def interrupt(number, _):
        raise Interrupted(number)

    handlers = {TIME_SIGNAL: signal.getsignal(TIME_SIGNAL)}
    handlers[signal.SIGTERM] = signal.signal(signal.SIGTERM, interrupt)
    try:
        with (
            pytest.raises(RollcastError, match=r"not requeued\. Raise --max_hours"),
            requeued_at_time_limit(RunDirectory(tmp_path)),
        ):
            signal.raise_signal(TIME_SIGNAL)
            threading.Event().wait(10)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
