"""Trains `stock_ppo`'s agent with TF-Agents' `Actor`, `PPOLearner` and a local Reverb server.

Everything optional is off: summaries, checkpoints, saved policies and metrics. The policy is a
`tf.function` that shares the learner's variables, and each update is one Reverb item. An `Actor`
has one environment, since the Reverb observers take no batches.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.window import Mark, Window, steps_per_s
from distributed.process.startup import prepare_tensorflow

_NEVER = 10**9


def measure(window: Window, threads: int, folder: str) -> dict[str, float]:
    prepare_tensorflow()
    import reverb
    import tensorflow as tf

    from distributed.transport.sockets import Listener, poll_strategy, sockets_on, substitute

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    from tf_agents.environments import suite_gym
    from tf_agents.policies import py_tf_eager_policy
    from tf_agents.replay_buffers import reverb_replay_buffer, reverb_utils
    from tf_agents.train import actor, ppo_learner
    from tf_agents.train.utils import spec_utils

    from benchmarks.stock_ppo import WORKLOAD, make_agent

    env, n_steps = suite_gym.load(WORKLOAD["Env.id"]), WORKLOAD["PPO.n_steps"]
    _, action_spec, time_step_spec = spec_utils.get_tensor_specs(env)
    agent = make_agent(time_step_spec, action_spec)
    agent.initialize()

    # `PPOLearner` reads an update's steps twice: for its normalisers, and to train.
    names, fifo = ["training", "normalization"], reverb.selectors.Fifo
    limiter = reverb.rate_limiters.MinSize
    os.environ["GRPC_POLL_STRATEGY"] = poll_strategy()
    server = reverb.Server(
        [reverb.Table(name, fifo(), fifo(), 10, limiter(1), max_times_sampled=1) for name in names]
    )
    descriptors = list(sockets_on(server.port))
    with Listener.private() as spare:  # Frees the port, which is then taken on loopback alone.
        for descriptor in descriptors:
            substitute(descriptor, spare.socket)
    listener = Listener.on_port(server.port, to_all=False)
    for descriptor in descriptors:
        substitute(descriptor, listener.socket)
    observer = reverb_utils.ReverbTrajectorySequenceObserver(
        server.localhost_client(), names, n_steps, stride_length=n_steps
    )

    def dataset(table: str) -> Any:
        replay = reverb_replay_buffer.ReverbReplayBuffer(
            agent.collect_data_spec, table, n_steps, local_server=server, max_cycle_length=1
        )
        return lambda: replay.as_dataset(1, sequence_preprocess_fn=agent.preprocess_sequence)

    policy = py_tf_eager_policy.PyTFEagerPolicy(agent.collect_policy, use_tf_function=True)
    step = agent.train_step_counter
    collector = actor.Actor(env, policy, step, steps_per_run=n_steps, observers=[observer])
    learner = ppo_learner.PPOLearner(
        folder,
        step,
        agent,
        *map(dataset, names),
        num_samples=1,
        num_epochs=WORKLOAD["PPO.n_epochs"],
        minibatch_size=WORKLOAD["PPO.batch_size"],
        shuffle_buffer_size=n_steps,
        checkpoint_interval=_NEVER,
        summary_interval=_NEVER,
    )

    marks: list[Mark] = []
    collecting_s = []
    while not (ends := window.find(marks)):
        start = time.monotonic()
        collector.run()
        observer.reset(write_cached_steps=False)
        collecting_s.append(time.monotonic() - start)
        learner.run()
        marks.append(Mark(time.monotonic(), (len(marks) + 1) * n_steps))
    first, last = ends
    collected_s = sum(collecting_s[marks.index(first) + 1 :])
    return {
        "steps_per_s": steps_per_s(first, last),
        "collecting_share": collected_s / (last.seconds - first.seconds),
    }


def main() -> None:
    job = json.loads(sys.argv[1])
    with tempfile.TemporaryDirectory(prefix="rollcast-stock-") as folder:
        result = measure(Window(**job["window"]), job["threads"], folder)
    Path(job["answer"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
