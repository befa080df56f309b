"""`pretrain` needs only the spaces."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import distributed
from distributed.config.errors import SettingsError
from distributed.roles.learner.checks.env import check_envs
from distributed.roles.pretrain.checks import check_env_or_spaces
from tests.support.commands import read_json


class Spaces:
    observation_space = spaces.Box(-1, 1, (3,), np.float32)
    action_space = spaces.Discrete(4, start=-1)


class Unwritten(Spaces, gymnasium.Env):
    pass


class Unplugged(Unwritten):
    def reset(self, *, seed=None, options=None):
        raise NotImplementedError

    def step(self, action):
        raise NotImplementedError

    def action_masks(self):
        raise NotImplementedError


class Broken(Unplugged):
    def reset(self, *, seed=None, options=None):
        raise ZeroDivisionError


@pytest.mark.parametrize("kind", [Spaces, Unwritten, Unplugged])
def test_an_environment_without_a_simulator_gives_its_spaces_with_their_wrappers(load, kind):
    stacked = "Env.wrappers = [('gymnasium.wrappers:FrameStackObservation', {'stack_size': 2})]"
    config = load(stacked, env=f"{__name__}:{kind.__name__}")
    config, report = check_env_or_spaces(config, check_envs)
    assert config.env.spaces_only
    assert report.spec.observation[0].shape == (2, 3)
    assert report.spec.masked is (kind is Unplugged)


def test_a_simulator_that_fails_is_not_taken_for_none(load):
    with pytest.raises(SettingsError, match=r"(?s)ZeroDivisionError.*Env\.spaces_only = True"):
        check_env_or_spaces(load(env=f"{__name__}:Broken"), check_envs)


def test_logs_are_cloned_and_the_clone_is_then_played_in_a_simulator(desk):
    cues = np.random.default_rng(0).integers(3, size=500)
    np.savez(desk.folder / "logs.npz", obs=np.eye(3)[cues], actions=cues[:, None] - 1)
    flags = ["--root_dir=run", "--demonstrations=logs.npz", "--n_epochs=40"]
    assert "no score" in desk.rollcast("pretrain", f"--env={__name__}:Spaces", *flags)
    assert read_json(desk.run / "pretrain.json")["eval_return"] is None
    assert not (desk.run / "best_model").exists()
    policy = distributed.load_policy(desk.run)
    assert [policy(cue) for cue in np.eye(3)] == [-1, 0, 1]
    assert "cannot be stepped" in desk.rollcast("play", "--root_dir=run", status=2)
    assert desk.play("--env=tests.support.known_answers:Cue")["policy_env_steps"] == 0
