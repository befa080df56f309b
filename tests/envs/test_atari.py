import importlib
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from distributed.config.errors import SettingsError

pytest.importorskip("ale_py")

from distributed.envs import atari


def play_out(env, action):
    """Holds one action until the episode ends; returns the rewards and the last info."""
    rewards, over = [], False
    while not over:
        _, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        over = terminated or truncated
    return rewards, info


def test_keeps_the_gymnasium_contract():
    env = atari.make(render_mode="rgb_array")
    check_env(env, skip_render_check=True)
    assert env.observation_space == gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    assert env.action_space == gymnasium.spaces.Discrete(6)
    assert env.render().shape == (210, 160, 3)


def test_matches_gymnasiums_own_preprocessing():
    ours = atari.make("space_invaders", noop_max=0, fire_on_reset=False)
    theirs = gymnasium.wrappers.FrameStackObservation(
        gymnasium.wrappers.AtariPreprocessing(
            gymnasium.make("SpaceInvadersNoFrameskip-v4"), noop_max=0
        ),
        4,
    )
    results = [(ours.reset(seed=0), theirs.reset(seed=0))]
    results += [
        (ours.step(a), theirs.step(a)) for a in np.random.default_rng(0).integers(6, size=200)
    ]
    for got, expected in results:
        np.testing.assert_array_equal(got[0], np.moveaxis(expected[0], 0, -1))
        assert got[1:-1] == expected[1:-1]
    assert results[-1][0][-1]["score"] > 0


def test_pong_returns_the_raw_score_of_a_whole_game():
    env = atari.make()
    env.reset(seed=0)
    rewards, info = play_out(env, 0)
    assert sum(rewards) == info["score"] == -21


def test_idle_starts_follow_the_seed():
    env = atari.make()

    def start_frames():
        frames = []
        for seed in (3, None, None, None):
            env.reset(seed=seed)
            frames.append(env.ale.getEpisodeFrameNumber())
        return frames

    first = start_frames()
    assert len(set(first)) > 1
    assert start_frames() == first


def test_each_life_is_an_episode_that_fire_begins():
    env = atari.make("Breakout", episodic_life=True)
    infos = []
    for seed in (0, None, None, None, None):
        env.reset(seed=seed)
        infos.append(play_out(env, 0)[1])  # Without FIRE the ball would never come.
    assert [info["lives"] for info in infos] == [4, 3, 2, 1, 0]
    assert ["score" in info for info in infos] == [False] * 4 + [True]
    assert env.reset()[1]["lives"] == 5


def test_clipping_leaves_the_score_raw():
    env = atari.make("SpaceInvaders", clip_reward=True)
    env.reset(seed=0)
    rewards, info = play_out(env, 1)
    assert set(rewards) == {0, 1}
    assert info["score"] >= 5 * sum(rewards)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"game": "Brekout"}, "Did you mean Breakout"),
        ({"game": "ALE/Pong-v5"}, "Did you mean Pong"),
        ({"game": "PongNoFrameskip-v4"}, "Did you mean Pong"),
        ({"game": "Combat"}, "no one-player"),
        ({"game": 3}, "Atari.game must be text"),
        ({"frameskip": 2}, "Did you mean frame_skip"),
        ({"stack": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_explained(keywords, message):
    with pytest.raises(SettingsError, match=message):
        atari.make(**keywords)


def test_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ale_py", None)
    monkeypatch.delitem(sys.modules, atari.__name__)
    with pytest.raises(SettingsError, match="'atari' extra"):
        importlib.import_module(atari.__name__)
