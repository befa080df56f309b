"""The install of requirements/learner.txt, beside the servers and collectors of this one."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

import distributed
from tests.support.commands import read_json

CURRENT = Path(os.environ.get("ROLLCAST_TEST_LEARNER", ""), "rollcast")
pytestmark = pytest.mark.skipif(not CURRENT.is_absolute(), reason="Run scripts/test.")
SERVERS = {"ROLLCAST_SERVER_PYTHON": sys.executable}
# As it was written for TensorFlow 2.15.
ENCODER = """
import keras
from keras.layers import Dense

def make(*_, **__):
    pick = keras.layers.Lambda(lambda fields: fields["observation"])
    return keras.Sequential([pick, Dense(32, "gelu")])
"""
SETTINGS = (
    "--gin_files=cartpole_ppo.gin",
    "--gin_bindings=import gin.tf.external_configurables",
    "--gin_bindings=PPO.optimizer = @tf.keras.optimizers.Adam",
    "--gin_bindings=Policy.encoder = 'encoder:make'",
    "--gin_bindings=Evaluation.video = False",
    "--eval_episodes=3",
)
LOAD = """
from distributed import extend
import sys, numpy as np, tensorflow as tf
from tf_agents.trajectories import time_step
step = time_step.restart(tf.constant(np.load("seen.npy")), 64)
model = tf.saved_model.load(sys.argv[1])
np.save("actions.npy", model.action(step, ()).action)
"""


def tensorflow_of(desk):
    return read_json(desk.run / "run.json")["versions"]["tensorflow"]


def assert_both_open_the_export(desk):
    seen = np.random.default_rng(0).normal(0, 0.2, (64, 4)).astype(np.float32)
    np.save(desk.folder / "seen.npy", seen)
    policy = distributed.load_policy(desk.run, which="final")
    wanted = [policy(each) for each in seen]
    assert len(set(map(int, wanted))) == 2
    for python in (sys.executable, CURRENT.with_name("python")):
        desk.execute(python, "-c", LOAD, "run/policy/saved_model")
        np.testing.assert_array_equal(np.load(desk.folder / "actions.npy"), wanted)


def test_a_run_goes_back_and_forth_between_the_two(desk):
    (desk.folder / "encoder.py").write_text(ENCODER)
    train = "train", "--root_dir=run"
    desk.execute(CURRENT, *train, *SETTINGS, "--total_timesteps=40960", variables=SERVERS)
    assert not tensorflow_of(desk).startswith("2.15")
    learnt = desk.summary()["train_return"]
    assert learnt > 100  # Random play scores about 22.
    assert (desk.run / "best_model/policy.onnx").exists()
    assert_both_open_the_export(desk)

    desk.rollcast(*train, "--resume", "--total_timesteps=49152")
    assert tensorflow_of(desk).startswith("2.15")
    assert desk.summary()["eval_return"] > 100
    assert_both_open_the_export(desk)

    desk.execute(CURRENT, *train, "--resume", "--total_timesteps=57344", variables=SERVERS)
    assert desk.summary()["eval_return"] > 100
    desk.execute(CURRENT, "export", "--root_dir=run", "--format=tflite", "--output=lite")
    assert list((desk.folder / "lite").glob("*.tflite"))


def test_sac_and_dqn_update_and_a_stock_agent_takes_images(desk):
    program = """
from distributed import extend
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec, sample_spec_nest
from tests.support.in_process import make_builder, trained, weights_of, make_agent

assert tf.reduce_max(sample_spec_nest(BoundedTensorSpec([9999], tf.uint8, 0, 255))) == 255
for builder in (make_builder("sac", action="box"), make_builder("dqn", "Policy.memory = 'gru'")):
    assert (weights_of(trained(builder, 2)) != weights_of(make_agent(builder))).any()
"""
    desk.execute(CURRENT.with_name("python"), "-c", program)


@pytest.mark.parametrize("command", ["train", "replay_server"])
@pytest.mark.parametrize("python", ["", "absent"])
def test_without_reverb_it_says_how_to_get_servers(desk, command, python):
    variables = {"ROLLCAST_SERVER_PYTHON": python}
    output = desk.execute(CURRENT, command, "--env=CartPole-v1", variables=variables, status=2)
    assert "Set ROLLCAST_SERVER_PYTHON" in output
