"""The example model, trained by roles that are started by hand, and then exported."""

import contextlib
import runpy
import shutil

import numpy as np
import pytest

import distributed
from distributed.config.errors import SettingsError
from tests.support.commands import ROLLCAST, ROOT, Desk, read_json
from tests.support.ports import reserve_port

GIN = ("--gin_files=ranking.gin", "--eval_freq=0", "--eval_episodes=20", "--save_freq=10240")
TFLITE = """
import json, numpy as np, tensorflow as tf
run = tf.lite.Interpreter("shipped/policy.tflite").get_signature_runner()
json.dump(run(**np.load("batch.npz"))["action"].tolist(), open("actions.json", "w"))
"""


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("own_model"))
    shutil.copytree(ROOT / "examples/own_model", desk.folder, dirs_exist_ok=True)
    with contextlib.ExitStack() as stack:
        ports = [stack.enter_context(reserve_port()).getsockname()[1] for _ in range(2)]
        addresses = [f"--replay_buffer_server_address=localhost:{ports[0]}"]
        addresses += [f"--variable_container_server_address=localhost:{ports[1]}"]
        for role in (
            ("replay_server", f"--port={ports[0]}", "--linger=4"),
            ("variable_server", f"--port={ports[1]}", "--linger=4"),
            ("collector", *addresses),
        ):
            stack.enter_context(desk.started(*ROLLCAST, *role, *GIN))
        output = desk.rollcast("learner", "--root_dir=run", *addresses, *GIN)
    assert "AdamW starts at a learning rate of 0.002." in output
    return desk


@pytest.fixture
def batch(desk):
    shop = runpy.run_path(str(desk.folder / "shop.py"))["Shop"]()
    seen = [shop.reset(seed=seed)[0] for seed in range(200)]
    return {name: np.stack([each[name] for each in seen]) for name in seen[0]}


def test_it_learns_and_its_tflite_file_picks_the_actions_of_its_onnx(desk, batch):
    assert desk.summary()["eval_return"] > 8.5  # Random choices earn 2, and the best 10.
    (shipped := desk.folder / "shipped").mkdir()
    (shipped / "policy.onnx").write_text("another format")
    desk.rollcast("export", "--root_dir=run", "--format=tflite", "--output=shipped")
    assert {p.name for p in shipped.iterdir()} == {"policy.tflite", "policy.json", "policy.onnx"}
    np.savez(desk.folder / "batch.npz", **batch)
    desk.python("-c", TFLITE)
    actions = (desk.folder / "actions.json").read_text()
    assert actions == str(distributed.load_policy(desk.run).act(batch).tolist())


def test_a_checkpoint_is_played_loaded_and_fine_tuned_by_its_step(desk, batch, monkeypatch):
    monkeypatch.syspath_prepend(desk.folder)
    early, final = (distributed.load_policy(desk.run, which) for which in (10_240, "final"))
    assert early.about["env_steps"] == 10_240
    assert (early.act(batch) != final.act(batch)).any()
    result = distributed.evaluate(desk.run, which=30_720)
    assert result.eval_return == desk.summary()["eval_return"]
    for which, message in ((5, "It has: 10240, 20480, 30720"), ("last", "checkpoint's step")):
        with pytest.raises(SettingsError, match=message):
            distributed.load_policy(desk.run, which)

    source = desk.run / "checkpoints/step-000000010240"
    flags = ["--root_dir=tuned", f"--init_from={source}", "--total_timesteps=1024"]
    assert "AdamW starts at a learning rate" in desk.rollcast("train", *GIN, *flags)
    assert read_json(desk.folder / "tuned/run.json")["init_from"] == str(source)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--output=run/policy", "must be outside"),
        ("--which=7", "no checkpoint at step 7"),
        ("--gin_bindings=Policy.quantile_fields=[]", "the run's own network"),
    ],
)
def test_an_export_that_cannot_work_is_refused(desk, flag, message):
    assert message in desk.rollcast("export", "--root_dir=run", "--output=x", flag, status=2)
    assert not (desk.folder / "x").exists()
