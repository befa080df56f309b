"""Which processes take an accelerator, and what `smoke_test` says of one."""

import re
import sys

import pytest

from distributed.roles.device_check.trials import TRIALS
from tests.support import commands
from tests.support.commands import ROOT
from tests.support.stand_in_devices import StandIns

EAGER_MODULE = "import tensorflow as tf\nSCALE = tf.constant(2.0) * 2\n"
SHORT = "--gin_files=cartpole_ppo.gin", "--total_timesteps=2048", "--eval_episodes=1"
# A device whose replicas all get the first one's share of the batch.
FAULTY = """
@wrapt.when_imported("distributed.algorithms.devices.replicas")
def damage(module):
    split_rows = module.split_rows
    module.split_rows = lambda values, count: split_rows(values, count)[:1] * count
"""
CRASHING = """
@wrapt.when_imported("distributed.roles.device_check.measuring")
def damage(module):
    module.Bench.learn = lambda self: __import__("os").abort()
"""
ONLY_PPO = """
@wrapt.when_imported("distributed.roles.device_check.trials")
def shorten(module):
    module.TRIALS = {"PPO": module.TRIALS["PPO"]}

@wrapt.when_imported("distributed.api.smoke_test")
def skip_the_run(module):
    module._checks_of_a_run = lambda *_: {}
"""


@pytest.fixture
def stand_ins(tmp_path):
    return StandIns(tmp_path)


def test_tensorflow_left_alone_opens_a_hidden_gpu_to_convert_a_graph(desk, stand_ins):
    program = """
import contextlib, tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
tf.config.set_visible_devices([], "GPU")
with contextlib.suppress(Exception):
    convert_variables_to_constants_v2(tf.function(lambda x: x + 1).get_concrete_function(1.0))
"""
    desk.execute(sys.executable, "-c", program, variables=stand_ins.gpu())
    assert stand_ins.taken_by()


def test_a_run_and_its_export_leave_a_full_gpu_alone(desk, stand_ins):
    variables = stand_ins.gpu()
    desk.rollcast("train", "--root_dir=run", *SHORT, variables=variables)
    (desk.folder / "eager.py").write_text(EAGER_MODULE)
    flags = "--root_dir=run", "--format=tflite", "--output=lite", "--gin_bindings=import eager"
    desk.rollcast("export", *flags, variables=variables)
    assert stand_ins.taken_by() == []


def test_the_smoke_test_checks_a_device_and_only_its_learners_load_libtpu(
    desk, stand_ins, monkeypatch
):
    monkeypatch.setattr(commands, "TIMEOUT_S", 540)  # This one command trains every algorithm.
    output = desk.rollcast("smoke_test", "--tpu=local", variables=stand_ins.tpu(ROOT))
    for name in TRIALS:
        assert f"ok: {name} learns on the TPU" in output
        assert re.search(rf"ok: {name} agrees with the CPU: .* a speed-up of \d", output)
    assert "ok: its export scores the same" in output
    trials, learner = stand_ins.taken_by()
    assert "launchers.local.children" in trials
    assert "binaries.learner" in learner


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (FAULTY, "FAILED: PPO agrees with the CPU"),
        (CRASHING, "On the TPU, it broke off in PPO, learning (exit status: -6)"),
    ],
    ids=["faulty", "crashing"],
)
def test_the_smoke_test_says_where_a_device_fails(desk, stand_ins, fault, message):
    variables = stand_ins.tpu(ROOT, ONLY_PPO + fault)
    assert message in desk.rollcast("smoke_test", "--tpu=local", variables=variables, status=1)


@pytest.mark.parametrize(
    ("flag", "status", "message"),
    [
        ("--use_gpu", 1, "finds no GPU"),
        ("--tpu=local", 1, "needs tensorflow-tpu and libtpu"),
        ("--tpu=my-tpu", 2, "names a remote TPU"),
    ],
)
def test_a_device_that_is_not_there_is_named(desk, flag, status, message):
    variables = {"CUDA_VISIBLE_DEVICES": ""}
    assert message in desk.rollcast("smoke_test", flag, variables=variables, status=status)
