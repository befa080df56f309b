"""A tiny run that is resumed, and the ways to start from a used directory."""

import shutil
import statistics
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import distributed
from tests.support.commands import NO_VIDEO, Desk, read_json, read_table
from tests.support.mlflow_server import mlflow_server

# The native vector form has reset steps, which make the counts uneven.
EVEN = "--gin_bindings=Env.native_vector = False"
TINY = ("--env=CartPole-v1", "--total_timesteps=100", "--n_steps=16", "--batch_size=8")
FIRST, TOTAL = 112, 1600


def weights_of(desk):
    model = onnx.load(desk.run / "policy/policy.onnx")
    parts = [each for each in model.graph.initializer if each.name.startswith("_weight")]
    return np.concatenate([onnx.numpy_helper.to_array(each).ravel() for each in parts])


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """`first` keeps a copy of the run as it stood before `resumed` went on with it."""
    resumed, first = (Desk(tmp_path_factory.mktemp(name)) for name in ("resumed", "first"))
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as server:
        resumed.run.mkdir()
        tracking = [
            f"--mlflow_uri={server.uri}",
            "--gin_bindings=Tracking.mlflow_tags = {'a': 'b'}",
        ]
        output = resumed.train(*TINY, EVEN, *tracking, "--resume", NO_VIDEO)
        shutil.copytree(resumed.run, first.run)
        short = ["--gin_bindings=Evaluation.max_episode_steps = 3", "--eval_freq=0"]
        resumed.train(
            "--resume",
            f"--total_timesteps={TOTAL}",
            *short,
            "--gin_bindings=Evaluation.video = True",
        )
        yield SimpleNamespace(first=first, resumed=resumed, output=output, server=server)


def test_a_tiny_run_is_rounded_and_trains_and_exports(story):
    assert f"rounded from 100 to {FIRST}" in story.output
    summary = story.first.summary()
    assert (summary["env_steps"], summary["updates"]) == (FIRST, 7)
    assert story.first.missing_files() == ["videos/step-*.mp4"]
    assert float((story.first.run / "train_fitness.txt").read_text()) == summary["eval_return"]


def test_a_resume_goes_on_counting_and_doubles_no_row(story):
    first, resumed = story.first, story.resumed
    summary = resumed.summary()
    assert (summary["env_steps"], summary["updates"]) == (TOTAL, 100)
    assert 2 * summary["steps"]["received"] == sum(summary["steps"].values())
    assert read_json(resumed.run / "run.json")["uid"] == read_json(first.run / "run.json")["uid"]
    for name in ("monitor.csv", "eval_monitor.csv", "metrics.csv"):
        earlier = read_table(first.run / name)
        assert read_table(resumed.run / name)[: len(earlier)] == earlier
    steps = [row["env_steps"] for row in read_table(resumed.run / "metrics.csv")]
    assert steps == list(range(16, TOTAL + 1, 16))
    assert len(read_table(resumed.run / "monitor.csv")) == summary["episodes"]


def test_the_best_model_is_scored_again_when_a_resume_changes_the_scoring(story):
    first, resumed = story.first, story.resumed
    assert resumed.scores() == {FIRST: first.scores()[FIRST], TOTAL: [3] * 10}
    assert statistics.fmean(first.scores()[FIRST]) > resumed.summary()["best_eval_return"] == 3
    assert read_json(resumed.run / "best_model/policy.json")["env_steps"] == TOTAL
    assert distributed.evaluate(resumed.run).summary["returns"] == [3] * 10
    assert [path.name for path in (resumed.run / "videos").iterdir()] == [f"step-{TOTAL:012d}.mp4"]


def test_mlflow_has_one_run_with_both_parts(story):
    (run,) = story.server.runs()
    assert (run.info.status, run.info.run_name, run.data.tags["a"]) == ("FINISHED", "run", "b")
    assert run.data.params["PPO.n_steps"] == "16"
    assert run.data.tags["resumed.Run.total_timesteps"] == str(TOTAL)
    losses = story.server.history(run, "loss/value")
    assert [step for step, _ in losses] == list(range(16, TOTAL + 1, 16))
    assert [step for step, _ in story.server.history(run, "eval/return")] == [FIRST, TOTAL]
    (uploaded,) = story.server.artifacts.rglob("policy/policy.onnx")
    assert uploaded.read_bytes() == (story.resumed.run / "policy/policy.onnx").read_bytes()


def test_a_spent_budget_changes_nothing(story):
    before = story.first.contents()
    assert "has spent its budget" in story.first.train("--resume")
    assert story.first.contents() == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (TINY, "already holds a run"),
        (["--resume", "--force"], "Give only one"),
        (["--resume", "--policy_kwargs={'net_arch': [8]}"], "Cannot resume, because Policy.net"),
        (["--resume", "--learning_rate=0.1"], "PPO.learning_rate from 0.0005 to 0.1"),
        (["--force", "--env=CartPole-v9"], "Use CartPole-v1"),
        (["--root_dir=new", "--env=Acrobot-v1", "--init_from=run"], "needs the same spaces"),
        (["--root_dir=new", *TINY, "--init_from=nowhere"], "holds no Rollcast run"),
        # Only a process with TensorFlow can find these two.
        (["--force", *TINY, "--use_gpu"], "finds no GPU"),
        (
            [
                "--root_dir=new",
                *TINY,
                "--gin_bindings=Policy.encoder = 'tests.support.user_code:scalar_encoder'",
            ],
            "must map the dict {'observation': [4]} to a vector",
        ),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(story, flags, message, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    before = story.first.contents()
    output = story.first.train(*flags, status=2)
    assert message in output
    assert output.count("Error: ") == 1
    assert "Traceback" not in output
    assert story.first.contents() == before


def test_a_forced_run_that_fails_leaves_the_old_one_whole(story, desk):
    shutil.copytree(story.first.run, desk.run)
    before = desk.contents()
    faulty = ["--env=tests.support.faulty_envs:Faulty", "--n_envs=1", "--max_restarts=0"]
    faulty += ["--env_kwargs={'fault': 'raise', 'at': 80, 'length': 5}", "--eval_freq=0"]
    faulty += ["--gin_bindings=Evaluation.env_kwargs = {'fault': None}"]
    assert "earlier run is kept" in desk.train(*TINY, *faulty, "--force", status=1)
    assert desk.contents().items() >= before.items()
    assert desk.markers() == ["finished"]
    assert (desk.run / "new.partial/logs/learner.log").exists()


def test_force_spares_the_users_files_and_init_from_takes_only_the_weights(story, desk):
    shutil.copytree(story.resumed.run, desk.run)
    own = [desk.run / name for name in ("notes.txt", "videos/mine.mp4", "policy/LICENSE")]
    for path in own:
        path.write_text("mine")
    frozen = ["--learning_rate=1e-12", "--policy_kwargs={}", "--seed=5", "--eval_freq=0", NO_VIDEO]
    desk.train(*TINY, "--force", f"--init_from={story.resumed.run}", *frozen)
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert not [*desk.run.glob("videos/step-*"), *desk.run.glob("*.partial")]
    assert read_table(desk.run / "metrics.csv")[-1]["env_steps"] == desk.summary()["env_steps"]
    assert FIRST <= desk.summary()["env_steps"] < FIRST + 16
    assert list(desk.scores()) == [desk.summary()["env_steps"]]
    # Only the normalisation has moved: a mean and a variance per element, and their count.
    moved = ~np.isclose(weights_of(desk), weights_of(story.resumed), atol=1e-6)
    assert moved.size > 4000
    assert moved.sum() <= 9


def test_a_resume_needs_no_run_json_and_no_path_is_a_pattern(story, desk):
    source = desk.folder / "arch=[64,64] *?"
    shutil.copytree(story.resumed.run / "checkpoints", source / "checkpoints")
    before, resume = desk.contents(), ["train", f"--root_dir={source}", "--resume"]
    assert "has checkpoints but no config.gin" in desk.rollcast(*resume, *TINY, status=2)
    assert desk.contents() == before

    shutil.copy(story.resumed.run / "config.gin", source)
    assert "Policy.net_arch" in desk.rollcast(
        *resume, "--policy_kwargs={'net_arch': [8]}", status=2
    )
    desk.rollcast(*resume, f"--total_timesteps={TOTAL + 16}", "--mlflow_uri=", NO_VIDEO)
    assert read_json(source / "summary.json")["updates"] == 101
    assert len(list(source.glob("checkpoints/step-*"))) == 3


def test_a_resume_does_not_start_again_over_a_finished_policy(story, desk):
    shutil.copytree(story.first.run, desk.run, ignore=shutil.ignore_patterns("checkpoints"))
    before = desk.contents()
    assert "has no checkpoint" in desk.train("--resume", status=2)
    assert desk.contents() == before
