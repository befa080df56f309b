"""Times a workload's update and its environment, each alone. It runs in a process of its own.

Usage: python -m benchmarks.bare GIN_FILE SECONDS ANSWER_FILE
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distributed.algorithms.fitting import fit
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.opening import open_batches
from distributed.process.startup import prepare_tensorflow
from distributed.reporting.records.counters import Timers

if TYPE_CHECKING:
    from distributed.experience.messages import Shipment


def _timed(work: Callable[[], int], seconds: float) -> dict[str, float]:
    """`work` returns the steps that it did. Its first call, which may compile, is left out."""
    work()
    start, cpu_start, steps = time.perf_counter(), time.process_time(), 0
    while (spent := time.perf_counter() - start) < seconds:
        steps += work()
    return {"steps_per_s": steps / spent, "cpu_s": (time.process_time() - cpu_start) / steps}


def _experience(builder: Any, shipment: "Shipment") -> tuple[Any, int]:
    """Returns the input of one call, made by repeating one unroll, and the steps it stands for."""
    from distributed.algorithms.rollout import Rollout
    from distributed.experience.unroll import Unroll

    settings = builder.config.algorithm
    if not shipment.items:
        unroll = Unroll.from_arrays(shipment.arrays, builder.spec)
        return Rollout.of([unroll] * settings.unrolls_per_update(builder.config)), settings.n_steps
    form = builder.make_replay_rows()
    replay = form.samples([item[1] for item in shipment.items])
    rows = np.random.default_rng(0).choice(replay, (settings.gradient_steps, settings.batch_size))
    weights = np.ones(rows.shape, np.float32)
    return form.minibatches(rows, weights), round(
        settings.gradient_steps / settings.updates_per_step
    )


def main(gin_file: str, seconds: str, answer: str) -> None:
    config = load_config(Sources([gin_file]))
    (envs,) = open_batches(config.env, config.envs_per_collector)
    config, spec = fit(config, envs.spec)
    prepare_tensorflow(convolutions=spec.has_images)
    from distributed.algorithms.builder import builder_class
    from distributed.policy.export.graphs import make_runner
    from distributed.roles.learner.start import use_learner_threads

    builder = builder_class(config)(config, spec)
    use_learner_threads(builder)
    agent, timers = builder.make_agent(builder.make_actor()), Timers()
    unroller = builder.make_unroller(
        [envs], make_runner(agent.actor).for_batch, agent.actor, timers
    )
    unroller.reset(range(envs.size), np.random.default_rng(0))
    shipment = builder.make_packer()(unroller.unroll(lambda _: None).unroll)
    experience, steps = _experience(builder, shipment)

    def update() -> int:
        agent.update(experience, 0.0)
        return steps

    timers.take()
    start, stepped = time.perf_counter(), 0
    while not stepped or time.perf_counter() - start < float(seconds):
        stepped += int(unroller.unroll(lambda _: None).unroll.valid.sum())
    result = {
        "update": _timed(update, float(seconds)),
        "env_cpu_s": timers.take()["stepping"] / stepped,
    }
    Path(answer).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
