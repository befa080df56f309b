"""Environments in other processes, each of which loses a worker during its run."""

import json

import onnxruntime
import pytest

import distributed
from tests.support.commands import ROLLCAST, read_table, read_video, wait_until
from tests.support.known_answers import Cue
from tests.support.simulators import C_EXAMPLE_BEST_RETURN, build_c_example, other_python

# The run goes on until it has both learnt and replaced the worker.
STOPPER = """
import json

def stop_when_done(event, target):
    gauges = json.loads((event.path / "summary.json").read_text())["gauges"]
    if gauges["worker_restarts"] and event.metrics.get("train/return", 0) >= target:
        event.stop()

class Stopper:
    def __init__(self, target):
        self.on_update = lambda event: stop_when_done(event, target)
"""


def train_and_kill_a_worker(desk, program, target, *flags):
    (desk.folder / "stopper.py").write_text(STOPPER)
    flags += ("--root_dir=run", "--total_timesteps=1e9", "--eval_freq=0", "--eval_episodes=3")
    flags += ("--n_steps=512", "--batch_size=128", "--learning_rate=0.003", "--gamma=0.5")
    flags += (f"--gin_bindings=Hooks.callbacks = [('stopper:Stopper', {{'target': {target}}})]",)
    flags += ("--collectors=1", "--gin_bindings=Run.log_freq = 512")
    with desk.started(*ROLLCAST, "train", *flags) as train:
        wait_until(lambda: desk.summary().get("updates") or train.poll(), "the first update")
        # The learner has a worker too, while it rehearses the final score.
        (collector,) = (
            each for each in desk.processes() if ".collector" in " ".join(each.info["cmdline"])
        )
        (worker,) = (each for each in collector.children() if each.cmdline()[:1] == [program])
        worker.kill()
        output = desk.finish(train)
    assert "is being replaced" in output
    assert desk.summary()["gauges"]["worker_restarts"] == 1
    assert desk.markers() == ["finished"]


def test_a_c_build_trains_and_plays(desk):
    program = build_c_example(desk.folder)
    flags = ["--env_executable=./chase", "--gin_bindings=Env.info_metrics = ['catches']"]
    train_and_kill_a_worker(desk, program, 18, *flags)
    # The episodes that the kill broke are not among these.
    assert {row["l"] for row in read_table(desk.run / "monitor.csv")} == {20}
    (scores,) = desk.scores().values()
    assert min(scores) >= C_EXAMPLE_BEST_RETURN - 2
    assert list(desk.run.glob("videos/*.mp4"))
    moved = (desk.folder / "chase").rename(desk.folder / "moved")
    report = desk.play(f"--env_executable={moved}", "--video=chase.mp4")
    assert report["returns"] == scores
    assert report["gauges"]["catches"]["min"] > 0
    assert len(read_video(desk.folder / "chase.mp4")[1]) == 60


def test_a_masked_dict_task_trains_under_another_interpreter(desk):
    """`Cue` raises at an illegal action, which would count as another restart."""
    python, kwargs = other_python(), {"observation": "dict", "mask": "info"}
    flags = ["--env=tests.support.known_answers:Cue", f"--env_kwargs={json.dumps(kwargs)}"]
    flags += [f"--env_python={python}", "--policy_kwargs={'cnn': 'light', 'net_arch': [32]}"]
    train_and_kill_a_worker(desk, python, 9, *flags)
    assert desk.summary()["eval_return"] == 10
    assert desk.play("--sample", "--episodes=20")["episodes"] == 20

    session = onnxruntime.InferenceSession(desk.run / "policy/policy.onnx")
    inputs = {each.name for each in session.get_inputs()}
    assert inputs == {"camera", "body/gear", "body/speed", "action_mask"}
    policy, env = distributed.load_policy(desk.run), Cue(**kwargs)
    observation, info = env.reset(seed=0)
    assert policy(observation, info["action_mask"]) == env.right_action
    assert policy(observation, [0, 1, 0, 0]) == 0  # Which is never the right action.
    with pytest.raises(ValueError, match="needs 4"):
        policy(observation, [1, 1])
