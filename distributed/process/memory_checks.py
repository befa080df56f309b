"""Refuses sizes that cannot be sent or held, before anything is allocated.

The figures are measured: `scripts/benchmark memory` compares the estimate with real runs.
"""

import dataclasses
import math
import resource
from collections.abc import Mapping

from distributed.config.errors import SettingsError, option
from distributed.config.settings.config import Config
from distributed.config.settings.registry import has_light_collectors
from distributed.config.settings.sizes import MemoryNeed, Task
from distributed.process.resources import usable_memory, usable_threads

Processes = Mapping[str, int]
"""How many processes of each role share this machine."""

# Reverb items and ONNX graphs are protocol buffers.
_LARGEST_MESSAGE = 2**31
_TENSORFLOW_BYTES = 550e6  # Forked roles share it.
_LIGHT_LIBRARY_BYTES = 65e6  # What a collector has in its place.
_LIGHT_COLLECTOR_BYTES = 25e6
_WORKER_BYTES = 30e6
# Each role's own bytes, and its copies of the policy's weights.
_OVERHEADS = {
    "learner": (180e6, 16),
    "collector": (80e6, 7),
    "evaluator": (110e6, 10),
    "replay_server": (20e6, 0),
    "variable_server": (20e6, 6),
}
# Our message, and its chunk and request, at each end of a connection.
_COPIES_IN_A_SENDER, _COPIES_IN_THE_SERVER = 4, 2.5
# A snapshot to be scored holds the whole pool of opponents.
_COPIES_OF_THE_POOL = {"learner": 1 + _COPIES_IN_A_SENDER, "evaluator": 3, "variable_server": 2}
_ADVISED_SHARE = 0.7
_NOTABLE_WEIGHT_BYTES = 10e6
_DESCRIPTORS_PER_COLLECTOR, _SPARE_DESCRIPTORS = 3, 100
_THREADS_PER_COLLECTOR, _SPARE_THREADS = 40, 300


def local_processes(config: Config, collectors: int) -> Processes:
    return dict.fromkeys(_OVERHEADS, 1) | {
        "collector": collectors,
        "evaluator": int(bool(config.evaluation.freq)),
    }


def _check_messages(config: Config, task: Task) -> None:
    """Refuses an unroll or a network that is too large on any machine."""
    step = task.sent_step_bytes
    if config.unroll_steps * step >= _LARGEST_MESSAGE:
        raise SettingsError(
            f"An unroll of {config.unroll_length:,} steps in {config.envs_per_collector:,} "
            f"environments takes {_gigabytes(config.unroll_steps * step)}, and one message holds "
            f"{_gigabytes(_LARGEST_MESSAGE)}. Keep Collection.unroll_length times "
            f"Collection.envs_per_collector under {_LARGEST_MESSAGE // 2 // step:,}."
        )
    for head in ("pi", "vf", "qf"):
        if (size := task.weight_bytes(config.policy, head)) >= _LARGEST_MESSAGE:
            more = " or Policy.features_dim, or shrink the images" if task.has_images else ""
            advice = _large_discrete(config, task) or f" Narrow Policy.net_arch{more}."
            raise SettingsError(
                f"The network '{head}' would have about {_gigabytes(size)} of weights, and the "
                f"most is {_gigabytes(_LARGEST_MESSAGE)}.{advice}"
            )
    weights = task.weight_bytes(config.policy, "pi")
    pool_size = config.self_play.pool_size
    if config.self_play.enabled and (size := (pool_size + 1) * weights) >= _LARGEST_MESSAGE:
        raise SettingsError(
            f"The policy and its pool take {_gigabytes(size)}, and one message holds "
            f"{_gigabytes(_LARGEST_MESSAGE)}. Keep SelfPlay.pool_size under "
            f"{int(_LARGEST_MESSAGE // weights):,}, or narrow the network."
        )


def _large_discrete(config: Config, task: Task) -> str:
    """Returns a sentence, with a leading space, if a discrete field takes most of the weights."""
    name, values = task.largest_discrete()
    without = dataclasses.replace(task, choices={})
    size = task.weight_bytes(config.policy, "pi")
    if size < max(_NOTABLE_WEIGHT_BYTES, 2 * without.weight_bytes(config.policy, "pi")):
        return ""
    return (
        f" Most of the weights are for the {values:,} values of the observation's field {name!r}. "
        "Split it into a MultiDiscrete, or name it in Policy.raw_fields for an encoder of your own."
    )


def estimate_memory(config: Config, task: Task, processes: Processes) -> float:
    """Returns the bytes that these processes take at their peak, without the environments' own."""
    own = sum(count * _process_bytes(config, task, role) for role, count in processes.items())
    in_transit = _COPIES_IN_THE_SERVER * config.unroll_steps * task.sent_step_bytes
    senders = processes.get("replay_server", 0) * processes.get("collector", 0)
    workers = processes.get("collector", 0) * min(config.env.workers, config.envs_per_collector)
    workers += processes.get("evaluator", 0) * min(config.env.workers, config.scoring_workers)
    shared = max(_library_bytes(config, role) for role in processes)
    return shared + own + senders * in_transit + workers * _WORKER_BYTES


def check_memory(config: Config, task: Task, processes: Processes) -> None:
    """Refuses processes that this machine could not hold, and names sizes that it could."""
    _check_messages(config, task)
    memory = usable_memory()
    needs = _needs(config, task)
    collectors = processes.get("collector", 0)
    most, limit = _most_collectors(config, task, processes, memory)
    total = estimate_memory(config, task, processes)
    if 1 <= most < collectors and (total > memory or limit):
        cause = limit or f"about {_gigabytes(total)}, and this machine has {_gigabytes(memory)}"
        raise SettingsError(
            f"{collectors:,} collectors on one machine need {cause}. {option('collectors', most)} "
            "fits; `rollcast deploy` spreads more over a cluster."
        )
    if total > memory:
        advice = _advice(needs, processes, total - _ADVISED_SHARE * memory)
        raise SettingsError(
            f"The run needs about {_gigabytes(total)}, and this machine has "
            f"{_gigabytes(memory)}. {advice}{_large_discrete(config, task)}"
        )
    address_space = _soft_limit(resource.RLIMIT_AS)
    for role in filter(processes.get, _OVERHEADS):
        if (
            size := _library_bytes(config, role) + _process_bytes(config, task, role)
        ) > address_space:
            advice = _advice(needs, {role: 1}, size - _ADVISED_SHARE / 2 * address_space)
            raise SettingsError(
                f"The {role} needs about {_gigabytes(size)}, and `ulimit -v` allows "
                f"{_gigabytes(address_space)}. {advice}{_large_discrete(config, task)}"
            )


def check_replay_memory(config: Config, task: Task, memory: int, shards: int, server: str) -> None:
    """Refuses a replay whose share would not fit into the `memory` of one of its servers."""
    needs = config.algorithm.memory_needs(config, task, memory * shards)
    needs = [need for need in needs if need.role == "replay_server"]
    fixed = _TENSORFLOW_BYTES + _OVERHEADS["replay_server"][0]
    size = fixed + sum(need.bytes for need in needs) / shards
    if needs and size > memory:
        advice = _advice(needs, {"replay_server": 1}, shards * (size - _ADVISED_SHARE * memory))
        raise SettingsError(
            f"The replay server at {server} would need about {_gigabytes(size)}, and has "
            f"{_gigabytes(memory)}. {advice} Or give it more memory, or add shards."
        )


def _needs(config: Config, task: Task) -> list[MemoryNeed]:
    noise = 4 * (task.logits or task.action_size)
    step = task.step_bytes + _COPIES_IN_A_SENDER * task.sent_step_bytes + noise
    unroll = MemoryNeed(
        "collector",
        "Collection.unroll_length",
        config.unroll_length,
        config.envs_per_collector * step,
    )
    weights = task.weight_bytes(config.policy, "pi")
    self_play = config.self_play
    pool = [
        MemoryNeed(role, "SelfPlay.pool_size", self_play.pool_size, copies * weights)
        for role, copies in _COPIES_OF_THE_POOL.items()
        if self_play.enabled
    ]
    return [unroll, *pool, *config.algorithm.memory_needs(config, task, usable_memory())]


def _is_light(config: Config, role: str) -> bool:
    return role == "collector" and has_light_collectors(config.run.algorithm)


def _library_bytes(config: Config, role: str) -> float:
    return _LIGHT_LIBRARY_BYTES if _is_light(config, role) else _TENSORFLOW_BYTES


def _process_bytes(config: Config, task: Task, role: str) -> float:
    own, copies = _OVERHEADS[role]
    own = _LIGHT_COLLECTOR_BYTES if _is_light(config, role) else own
    sized = sum(need.bytes for need in _needs(config, task) if need.role == role)
    return own + copies * task.weight_bytes(config.policy, "pi") + sized


def _most_collectors(
    config: Config, task: Task, processes: Processes, memory: float
) -> tuple[int, str]:
    """Returns a number that fits, and which limit other than memory is passed, if one is."""
    none, one = (estimate_memory(config, task, {**processes, "collector": n}) for n in (0, 1))
    files = _soft_limit(resource.RLIMIT_NOFILE)
    threads = usable_threads()
    allowed = {
        f"more open files than the {files:,.0f} that `ulimit -n` allows": (
            (files - _SPARE_DESCRIPTORS) / _DESCRIPTORS_PER_COLLECTOR
        ),
        f"more threads than the {threads:,} that it allows": (
            (threads - _SPARE_THREADS) / _THREADS_PER_COLLECTOR
        ),
    }
    passed = [limit for limit, most in allowed.items() if most < processes.get("collector", 0)]
    most = min((_ADVISED_SHARE * memory - none) / (one - none), *allowed.values())
    return math.floor(most), "".join(passed[:1])


def _advice(needs: list[MemoryNeed], processes: Processes, excess: float) -> str:
    """Shrinks the largest needs by one factor, and as few of them as will do."""
    sizes = {need: need.bytes * processes.get(need.role, 0) for need in needs}
    largest = sorted(needs, key=sizes.__getitem__, reverse=True)
    for count in range(1, len(largest) + 1):
        factor = 1 - excess / max(1.0, sum(sizes[need] for need in largest[:count]))
        if all(need.value * factor >= 1 for need in largest[:count]):
            limits = [f"{n.setting} under {int(n.value * factor):,}" for n in largest[:count]]
            return f"Keep {', and '.join(dict.fromkeys(limits))}."
    return "Use a smaller network, fewer environments or smaller observations."


def _soft_limit(kind: int) -> float:
    limit, _ = resource.getrlimit(kind)
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB"
