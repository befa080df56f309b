"""What cannot be sent or held is refused, with a number that fits."""

import re
import resource

import pytest

from distributed.config.errors import SettingsError
from distributed.config.settings.sizes import Task
from distributed.process import memory_checks

VECTORS = Task(False, True, 2, 32, 0, 0)
PIXELS = Task(True, True, 2, 4 * 84 * 84, 4 * 84 * 84, 84 * 84)
MANY_ACTIONS = Task(False, False, 1, 12, 0, 0, logits=50_000)
MASKED = Task(False, False, 1, 32, 0, 0, logits=5000, action_kind="discrete", mask_bytes=5000)
BOARD = Task(True, True, 1, 7104, 7104, 64, grid_bytes=7104, planes=111)
SAC = "Run.algorithm = 'sac'\n"


@pytest.fixture(autouse=True)
def limits(monkeypatch):
    """A machine of 16 GB. The test may add resource limits."""
    limits = {}
    monkeypatch.setattr(memory_checks, "usable_memory", lambda: 16 * 10**9)
    monkeypatch.setattr(memory_checks, "usable_threads", lambda: limits.get("threads", 10**6))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (limits.get(kind, -1), -1))
    return limits


def check(config, task):
    processes = memory_checks.local_processes(config, config.collectors)
    memory_checks.check_memory(config.fitted(task), task, processes)


def refusal(config, task):
    with pytest.raises(SettingsError) as caught:
        check(config, task)
    return str(caught.value)


def test_an_unroll_or_a_network_that_no_message_can_hold(load):
    assert "under 1" in refusal(load(n_steps=10**6), PIXELS)
    assert "Narrow Policy.net_arch" in refusal(load("Policy.net_arch = [65536, 65536]"), VECTORS)
    ultra_hd = Task(True, False, 1, *[3 * 2160 * 3840] * 2, 2160 * 3840)
    assert "shrink the images" in refusal(load(n_steps=16), ultra_hd)


@pytest.mark.parametrize(
    ("text", "task", "setting"),
    [
        ("Collection.unroll_length = 1\nPPO.n_steps = 1e7", PIXELS, "PPO.n_steps"),
        (f"{SAC}SAC.buffer_size = 1e7", PIXELS, "SAC.buffer_size"),
        (f"{SAC}SAC.buffer_size = 2e6", MASKED, "SAC.buffer_size"),
        (f"{SAC}SAC.buffer_size = 3e6", BOARD, "SAC.buffer_size"),
        (f"{SAC}SAC.gradient_steps = 1\nSAC.batch_size = 1e6", PIXELS, "SAC.batch_size"),
        ("PPO.n_steps = 2e5\nCollection.collectors = 1", MANY_ACTIONS, "Collection.unroll_length"),
        ("PPO.n_steps = 16384\nPPO.batch_size = 16384", MANY_ACTIONS, "PPO.batch_size"),
    ],
)
def test_what_memory_cannot_hold_is_told_numbers_that_fit(load, text, task, setting):
    message = refusal(load(text), task)
    assert "this machine has 16.0 GB" in message
    advice = dict(re.findall(r"(\w+\.\w+) under ([\d,]+\d|\d)", message))
    assert setting in advice
    check(
        load(text, *(f"{name} = {value.replace(',', '')}" for name, value in advice.items())), task
    )


@pytest.mark.parametrize(
    ("limit", "value", "said"),
    [
        (None, 0, "16.0 GB"),
        (resource.RLIMIT_NOFILE, 256, "ulimit -n"),
        ("threads", 1024, "threads"),
    ],
)
def test_too_many_collectors_are_told_how_many_fit(load, limits, limit, value, said):
    limits[limit] = value
    message = refusal(load(collectors=5000), VECTORS)
    assert said in message
    most = int(re.search(r"--collectors=(\d+) fits", message)[1])
    assert most > 8
    check(load(collectors=most), VECTORS)


def test_a_limit_on_one_process_counts_too(load, limits):
    config = load(n_steps=40_000, collectors=1)
    check(config, MANY_ACTIONS)
    limits[resource.RLIMIT_AS] = 4 * 10**9
    assert "The collector needs about 4.2 GB, and `ulimit -v`" in refusal(config, MANY_ACTIONS)


def test_a_replay_is_checked_against_its_servers_memory_and_shared_among_shards(load):
    def check_on(shards, size):
        config = load(f"{SAC}SAC.buffer_size = {size}").fitted(PIXELS)
        memory_checks.check_replay_memory(config, PIXELS, 4 * 10**9, shards, "host:8008")

    with pytest.raises(SettingsError, match=r"host:8008 would need .* and has 4\.0 GB") as caught:
        check_on(1, 10**6)
    check_on(1, re.findall(r"buffer_size under ([\d,]+)", str(caught.value))[0].replace(",", ""))
    check_on(3, 10**6)
