"""Whole runs with a policy for each side."""

import json

import pytest

import distributed
from distributed.storage.own_files import exported_files
from tests.support.commands import NO_VIDEO, read_json, read_table, read_video
from tests.support.games import Duet
from tests.support.pools import survive_a_killed_learner

GAMES = "tests.support.games"
DUET = f"--env={GAMES}:Duet", "--collectors=1", "--eval_freq=0", "--eval_episodes=20", NO_VIDEO
SMALL = "--batch_size=64", "--learning_rate=0.003", "--gin_bindings=Policy.net_arch = [32]"


def bound(*bindings):
    return [f"--gin_bindings={binding}" for binding in bindings]


def rewards_in_a_plain_loop(run, **kwargs):
    policy, env, found = distributed.load_policy(run, "final"), Duet(**kwargs), set()
    for seed in range(20):
        seen, _ = env.reset(seed)
        policy.reset()
        while env.agents:
            seen, rewards, *_ = env.step({name: policy(seen[name], agent=name) for name in seen})
        found |= set(rewards.items())
    return found


@pytest.mark.parametrize(
    ("kwargs", "flags"),
    [
        pytest.param(
            {"continuous": True, "singer_in": 2},
            ["--algorithm=sac", "--total_timesteps=5000", *bound("Env.global_state = 'state'")],
            id="sac",
        ),
        pytest.param(
            {"continuous": True, "delay": 1},
            [
                "--total_timesteps=40000",
                "--n_steps=512",
                *bound("Policy.memory = 'gru'", "singer/Policy.memory_size = 16"),
                *bound("Env.workers = 2", "Env.global_state = 'observations'"),
            ],
            id="ppo",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"delay": 1},
            [
                "--algorithm=dqn",
                "--total_timesteps=30000",
                *bound("Policy.memory = 'gru'", "DQN.priority_exponent = 0.6"),
            ],
            id="dqn",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_each_side_learns_its_own_task_and_is_exported(desk, kwargs, flags):
    desk.train(*DUET, *SMALL, f"--env_kwargs={kwargs}", *flags)
    all_right = {(agent, 1) for agent in Duet.possible_agents}
    assert rewards_in_a_plain_loop(desk.run, **kwargs) == all_right
    for name in ("singer", "dancer"):
        assert f"{name}/policy.onnx" in exported_files(desk.run / "policy")
        assert desk.summary()["policies"][name]["updates"] > 0
    columns = {name for row in read_table(desk.run / "metrics.csv") for name in row}
    assert {name.partition("/")[0] for name in columns} >= {"singer", "dancer"}
    assert columns >= {"train/return_singer", "eval/return_dancer"}


def test_a_fixed_side_is_a_script_or_another_runs_and_is_not_trained(desk):
    flags = [*DUET, *SMALL, "--n_steps=256", "--total_timesteps=4096"]
    desk.train(*flags, *bound(f"Agents.fixed = {{'singer': '{GAMES}:perfect_singer'}}"))
    assert [path.name for path in (desk.run / "policy").glob("*/")] == ["dancer"]
    assert desk.summary()["eval_return"] == 1

    first = desk.run.rename(desk.folder / "first")
    misfit = bound(f"Agents.fixed = {{'singer': '{first}/policy/dancer'}}")
    assert "does not fit" in desk.train(*flags, *misfit, status=2)
    desk.train(*flags, "--algorithm=ppo", *bound(f"Agents.fixed = {{'dancer': '{first}'}}"))
    assert list(desk.summary()["policies"]) == ["singer"]
    assert desk.play("--side=dancer")["gauges"]["return"]["mean"] == 1


@pytest.mark.slow
def test_sides_with_other_networks_resume_export_and_go_on_with_one_fixed(desk):
    flags = [*DUET, "--algorithm=dqn", *bound("dancer/Policy.memory = 'gru'")]
    desk.train(*flags, "--total_timesteps=3000")
    desk.train("--resume", "--total_timesteps=4000")
    assert "Restored" in (desk.run / "logs/learner.log").read_text()
    desk.rollcast("export", "--root_dir=run", "--format=onnx", "--output=exported")
    assert len(list(desk.folder.glob("exported/*/policy.onnx"))) == 2

    first = desk.run.rename(desk.folder / "first")
    fixed = bound(f"Agents.fixed = {{'singer': '{first}'}}")
    desk.train(*flags, *fixed, f"--init_from={first}", "--total_timesteps=3000")
    assert list(desk.summary()["policies"]) == ["dancer"]


def test_two_policies_and_their_pools_survive_a_killed_learner(desk):
    flags = [f"--env={GAMES}:Nim", "--self_play", *SMALL, "--n_steps=256", "--collectors=1"]
    flags += ["--total_timesteps=1e8", "--eval_freq=4096", "--eval_episodes=10", "--save_freq=2048"]
    flags += bound("Agents.policies = {'one': ['first'], 'two': ['second']}")
    flags += bound("two/Policy.net_arch = [24]", "Run.keep_checkpoints = 1000")
    flags += bound("SelfPlay.snapshot_freq = 8192", "SelfPlay.pool_size = 1000")

    before, after = survive_a_killed_learner(desk, flags, least_ratings=6)

    status = json.loads(desk.rollcast("status", f"--root_dir={desk.run}", "--json"))
    best = read_json(desk.run / "best_model/policy.json")["policies"]
    for side in ("one", "two"):
        assert after.state["updates_by_policy"][side] > before.state["updates_by_policy"][side] > 0
        assert best[side]["eval_return"] == status["policies"][side]["best_eval_return"] > 0

    video = desk.folder / "match.mp4"
    match = f"--opponent={desk.run}/policy", "--episodes=2", "--env_kwargs={'stones': 1}"
    assert desk.play("--side=one", *match, f"--video={video}")["returns"] == [1, 1]
    assert len(read_video(video)[1]) == 4  # Each game's start, and its end.
    lost = desk.play("--side=two", f"--opponent={GAMES}:perfect_nim", "--env_kwargs={'stones': 5}")
    assert lost["gauges"]["loss"]["mean"] == 1
