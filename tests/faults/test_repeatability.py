"""--deterministic."""

import contextlib
import signal
import subprocess
import sys
import time

import numpy as np
import tensorflow as tf

from distributed.coordination.tickets import EXPIRY_S
from distributed.storage.checkpoints import newest_checkpoint
from tests.support.cluster import flaws_in_records

CARTPOLE = (
    "Env.id = 'CartPole-v1'",
    "Env.wrappers = [('benchmarks.pacing:Paced', {'delay_s': 0.001, 'until': ''})]",
    "Run.deterministic = True",
    "Run.total_timesteps = 15_360",
    "Collection.collectors = 3",
    "PPO.n_steps = 768",
    "PPO.n_epochs = 2",
    "Evaluation.episodes = 1",
    "Evaluation.video = False",
)


@contextlib.contextmanager
def cpu_load():
    spinner = subprocess.Popen([sys.executable, "-c", "while True: pass"])
    try:
        yield
    finally:
        spinner.kill()
        spinner.wait()


def trained_variables(cluster, disturb=lambda cluster: None):
    cluster.start_all(collectors=3)
    disturb(cluster)
    assert cluster["learner"].wait() == 0
    assert flaws_in_records(cluster.directory) == []
    saved = tf.train.load_checkpoint(newest_checkpoint(cluster.directory.checkpoints).prefix)
    names = sorted(name for name in saved.get_variable_to_shape_map() if "networks/" in name)
    return np.concatenate([np.ravel(saved.get_tensor(name)) for name in names])


def make_collectors_stumble(cluster):
    cluster.train_on(updates=1)
    with cpu_load():
        for task in range(3):
            collector = cluster[f"collector-{task}"]
            collector.send(signal.SIGSTOP)
            time.sleep(0.3)
            collector.send(signal.SIGCONT)
    # Long enough for its ticket to expire, and to be issued again.
    losses = cluster["learner"].log.count("is lost")
    collector.send(signal.SIGSTOP)
    cluster["learner"].wait_to_log("is lost", losses + 1)
    time.sleep(1.5 * EXPIRY_S)
    collector.send(signal.SIGCONT)


def test_a_seed_gives_the_same_weights_whatever_the_timing_and_another_seed_does_not(new_cluster):
    calm = trained_variables(new_cluster(base=CARTPOLE))
    disturbed = trained_variables(new_cluster(base=CARTPOLE), make_collectors_stumble)
    other = trained_variables(new_cluster("Run.seed = 1", base=CARTPOLE))

    assert calm.size > 8_000
    assert calm.tobytes() == disturbed.tobytes()
    assert calm.tobytes() != other.tobytes()
