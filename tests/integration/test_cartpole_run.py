"""One CartPole run, and everything that a user does with its directory."""

import json
import shutil
import statistics
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distributed
from distributed.config.gin.loading import Sources, load_config
from tests.support.commands import Desk, read_json, read_table, read_video, shows_movement
from tests.support.simulators import other_python

STEPS, EPISODES = 40_960, 3
PHASES = {
    "collector": {"stepping", "inference", "writing", "waiting"},
    "learner": {"waiting", "updating", "writing"},
    "evaluator": {"stepping", "inference", "writing"},
}
# A stand-in for a machine that has only NumPy and ONNX Runtime.
ONLY_ONNX = """
import json, sys
for name in ("distributed", "tensorflow", "gymnasium", "onnx", "gin"):
    sys.modules[name] = None
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession("run/policy/policy.onnx")
actions = session.run(["action"], {"observation": np.float32(json.loads(sys.argv[1]))})[0]
print(json.dumps([actions.tolist(), session.get_modelmeta().custom_metadata_map["rollcast"]]))
"""
WITH_TF_AGENTS = """
import json, sys
import numpy as np
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.trajectories import time_step
policy = SavedModelPyTFEagerPolicy(
    "run/policy/saved_model", load_specs_from_pbtxt=True, batch_time_steps=False
)
observations = np.float32(json.loads(sys.argv[1]))
print(policy.action(time_step.restart(observations, len(observations))).action.numpy().tolist())
"""
OBSERVATIONS = np.random.default_rng(0).normal(0, 0.2, (32, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("cartpole"))
    desk.run.mkdir()
    for stale in ("pruned", "failed"):
        (desk.run / stale).touch()
    desk.output = desk.train(
        "--gin_files=cartpole_ppo.gin",
        f"--total_timesteps={STEPS}",
        "--eval_freq=10240",
        f"--eval_episodes={EPISODES}",
        "--save_freq=8192",
        "--gin_bindings=Env.native_vector = False",  # Its reset steps make the counts uneven.
        "--gin_bindings=Evaluation.video_frames = 60",
        "--gin_bindings=Hooks.callbacks = [('tests.support.user_code:Diary', {'path': 'diary'})]",
        "--gin_bindings=Hooks.fitness_fn = 'tests.support.user_code:count_episodes'",
    )
    return desk


@pytest.fixture
def copy(trained, desk):
    """The same run, for a test that writes to it."""
    shutil.copytree(trained.run, desk.run)
    return desk


def best_of(desk):
    return read_json(desk.run / "best_model/policy.json")


def final_actions(desk):
    return list(map(distributed.load_policy(desk.run, "final"), OBSERVATIONS))


def test_it_leaves_every_file_and_only_the_new_marker(trained):
    assert trained.missing_files() == []
    assert trained.markers() == ["finished"]
    assert not list(trained.run.rglob("*.partial"))
    assert sorted(path.name for path in trained.folder.iterdir()) == ["diary", "run"]
    assert (trained.run / "curves.png").read_bytes().startswith(b"\x89PNG")
    kept = sorted(path.name for path in (trained.run / "checkpoints").iterdir())
    assert kept == ["best", *(f"step-{steps:012d}" for steps in (24_576, 32_768, STEPS))]


def test_progress_comes_as_plain_lines(trained):
    assert "\x1b" not in trained.output
    assert "128 per environment" in trained.output
    assert "100% | 40,960/40,960 steps | 20 updates" in trained.output


def test_the_config_and_description_say_what_ran(trained):
    config = load_config(Sources([str(trained.run / "config.gin")]))
    assert config.to_gin() == (trained.run / "config.gin").read_text()
    assert (config.run.total_timesteps, config.policy.net_arch) == (
        STEPS,
        {"pi": (64, 64), "vf": (128, 128)},
    )
    assert config.to_gin().strip() in (trained.run / "logs/learner.log").read_text()
    run = read_json(trained.run / "run.json")
    assert (run["format_version"], run["run_id"], run["env"]["id"]) == (2, "run", "CartPole-v1")
    assert run["versions"]["gymnasium"] == gymnasium.__version__
    assert run["spaces"]["observation"][0]["shape"] == [4]


def test_the_summary_agrees_with_the_tables(trained):
    summary, episodes = trained.summary(), read_table(trained.run / "monitor.csv")
    assert (summary["state"], summary["env_steps"], summary["updates"]) == ("finished", STEPS, 20)
    steps = summary["steps"]
    assert steps["received"] == STEPS + steps["stale"] + steps["duplicate"] + steps["unused"]
    assert summary["steps_per_s"] > 0
    assert summary["episodes"] == len(episodes)
    assert all(episode["r"] == episode["l"] for episode in episodes)
    assert summary["train_return"] == statistics.fmean(each["r"] for each in episodes[-100:])
    means = {steps: statistics.fmean(returns) for steps, returns in trained.scores().items()}
    assert summary["eval_return"] == means[STEPS] > 60
    assert summary["best_eval_return"] == max(means.values()) == best_of(trained)["eval_return"]
    assert len(means) + summary["gauges"]["skipped_snapshots"] == 4


def test_metrics_and_timers_reach_the_table_and_tensorboard(trained):
    for role, phases in PHASES.items():
        assert all(trained.summary()["timers"][role][phase] > 0 for phase in phases)
    rows = read_table(trained.run / "metrics.csv")
    assert [row["env_steps"] for row in rows] == list(range(2048, STEPS + 1, 2048))
    names = {name for row in rows for name in row} - {"env_steps", "time_s"}
    assert names >= {f"time/{role}/{phase}" for role in PHASES for phase in PHASES[role]}
    assert names >= {"train/return", "train/policy_lag", "eval/return", "loss/policy"}
    assert names >= {"ppo/approx_kl", "ppo/clip_fraction", "ppo/explained_variance"}
    board = EventAccumulator(str(trained.run / "tensorboard")).Reload()
    assert set(board.Tags()["scalars"]) == names
    losses = [point.value for point in board.Scalars("loss/value")]
    assert losses == pytest.approx([row["loss/value"] for row in rows])


def test_stable_baselines3_reads_the_episodes(trained):
    # Importing the package needs torch; this one file of it does not.
    program = """
import importlib.metadata, runpy
package = importlib.metadata.distribution("stable-baselines3")
module = runpy.run_path(str(package.locate_file("stable_baselines3/common/monitor.py")))
print(module["load_results"]("run").query("evaluation == 0").r.tolist())
"""
    returns = json.loads(trained.execute(other_python(), "-c", program))
    assert sorted(returns) == sorted(row["r"] for row in read_table(trained.run / "monitor.csv"))


def test_the_video_shows_the_best_policy_moving(trained):
    fps, frames = read_video(trained.run / f"videos/step-{best_of(trained)['env_steps']:012d}.mp4")
    assert fps == 50  # As CartPole declares.
    assert 8 < len(frames) <= 60
    assert shows_movement(frames)


def test_hooks_named_in_gin_see_the_whole_run(trained):
    events = [json.loads(line) for line in (trained.folder / "diary").read_text().splitlines()]

    def steps_of(wanted):
        return [env_steps for kind, env_steps, _, _ in events if kind == wanted]

    assert steps_of("update") == list(range(2048, STEPS + 1, 2048))
    assert steps_of("checkpoint") == list(range(8192, STEPS + 1, 8192))
    assert steps_of("evaluation") == list(trained.scores())
    assert events[-1][:2] == ["end", STEPS]
    assert events[-1][2]["eval/return"] == trained.summary()["eval_return"]
    assert float((trained.run / "train_fitness.txt").read_text()) == trained.summary()["episodes"]


def test_the_export_needs_only_onnxruntime_and_numpy(trained):
    output = trained.python("-c", ONLY_ONNX, json.dumps(OBSERVATIONS.tolist()))
    actions, metadata = json.loads(output)
    assert actions == final_actions(trained)
    assert set(actions) == {0, 1}
    about = json.loads(metadata)
    assert (about["env"], about["wrappers"], about["env_steps"]) == ("CartPole-v1", [], STEPS)
    assert about["spaces"] == read_json(trained.run / "run.json")["spaces"]


def test_tf_agents_loads_the_saved_model(trained):
    command = [sys.executable, "-c", WITH_TF_AGENTS, json.dumps(OBSERVATIONS.tolist())]
    output = subprocess.check_output(command, cwd=trained.folder, text=True, timeout=200)
    assert json.loads(output) == final_actions(trained)


def test_play_repeats_the_evaluators_returns(copy):
    report = copy.play()
    returns = copy.scores()[best_of(copy)["env_steps"]]
    assert (report["episodes"], report["returns"]) == (EPISODES, returns)
    spread = {"min": min(returns), "mean": statistics.fmean(returns), "max": max(returns)}
    assert report["gauges"]["return"] == spread
    assert report["timers"].keys() == {"inference", "stepping"}
    later = copy.play("--which=final", "--seed=10001", "--episodes=2")
    assert later["returns"] == copy.scores()[STEPS][1:]


def test_play_takes_overrides_and_films(copy):
    flags = ["--episodes=2", "--max_episode_steps=9", """--env_kwargs={"sutton_barto_reward": 1}"""]
    shown = ["--video=films/a.mp4", "--fps=100", "--render", "--sample", "--output=reports/"]
    copy.rollcast("play", "--root_dir=run", *flags, *shown, variables={"SDL_VIDEODRIVER": "dummy"})
    assert read_json(copy.folder / "reports/play.json")["returns"] == [0, 0]
    fps, frames = read_video(copy.folder / "films/a.mp4")
    assert (fps, len(frames)) == (100, 18)


def test_play_goes_on_for_the_seconds_given_without_a_line_for_each_episode(copy):
    output = copy.rollcast("play", "--root_dir=run", "--seconds=2", "--max_episode_steps=5")
    assert read_json(copy.run / "play.json")["episodes"] > 20
    assert output.count("Episode ") == 10


def test_play_lists_a_few_episodes_and_nothing_of_the_libraries_that_a_module_imports(copy):
    (copy.folder / "noisy.py").write_text("import gym, tensorflow\nfrom gymnasium import make")
    env = "--env=noisy:make", """--env_kwargs={"id": "CartPole-v1"}"""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
        output = copy.rollcast("play", "--root_dir=run", "--episodes=2", "--nosample", *env)
    assert [line.split()[0] for line in output.splitlines()] == ["Episode", "Episode", "Return"]


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["--root_dir=elsewhere"], 2, "holds no Rollcast run"),
        (["--env=Acrobot-v1"], 2, "The policy does not fit this environment"),
        (["--seconds=0"], 1, "No episode was completed"),
        (["--render"], 2, "There is no display"),
        (["--output=run/config.gin/play.json"], 2, "Cannot write the report"),
    ],
)
def test_play_explains_bad_input_and_changes_nothing(trained, flags, status, message):
    before = trained.contents()
    output = trained.rollcast("play", "--root_dir=run", *flags, status=status)
    assert message in output
    assert "Traceback" not in output
    assert trained.contents() == before


def test_a_damaged_or_missing_export_is_explained(copy):
    model = copy.run / "best_model/policy.onnx"
    model.write_bytes(model.read_bytes()[:999])
    assert f"{model} is damaged" in copy.rollcast("play", "--root_dir=run", status=2)
    with pytest.raises(distributed.SettingsError, match="is damaged"):
        distributed.evaluate(copy.run)
    shutil.rmtree(copy.run / "best_model")
    assert distributed.load_policy(copy.run).about["env_steps"] == STEPS
    shutil.rmtree(copy.run / "policy")
    with pytest.raises(distributed.SettingsError, match="holds no exported policy"):
        distributed.load_policy(copy.run)


def test_load_policy_plays_as_the_evaluator_did(trained):
    policy, env = distributed.load_policy(trained.run), gymnasium.make("CartPole-v1")
    (observation, _), total, ended = env.reset(seed=10_000), 0, False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        total, ended = total + reward, terminated or truncated
    assert total == trained.scores()[best_of(trained)["env_steps"]][0]


def test_a_loaded_policy_samples_by_its_seed(trained):
    def actions(seed):
        policy = distributed.load_policy(trained.run, greedy=False, seed=seed)
        return [policy([0, 0, 0, 0]) for _ in range(64)]

    assert actions(1) == actions(1) != actions(2)
    with pytest.raises(ValueError, match=r"has the shape \(3,\)"):
        distributed.load_policy(trained.run)([0, 0, 0])


def test_evaluate_scores_and_a_named_one_leaves_its_config_and_fitness(copy):
    before = copy.contents()
    assert distributed.evaluate(copy.run).fitness == copy.summary()["best_eval_return"]
    assert copy.contents() == before
    result = distributed.evaluate(
        copy.run, "short", episodes=2, max_episode_steps=7, fitness_fn=lambda r: -r.eval_return
    )
    assert (result.fitness, result.summary["returns"]) == (-7, [7, 7])
    assert float((copy.run / "short_fitness.txt").read_text()) == -7
    assert copy.play("--gin_files=run/short_config.gin")["returns"] == [7, 7]
