import concurrent.futures
import os
import subprocess
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.checker import examine_env
from distributed.envs.mario import game, make
from distributed.envs.mario.options import Mario
from distributed.envs.mario.starts import Starts

pytest.importorskip("stable_retro")
pytest.importorskip("nes_py")

NOOP, RUN, RUN_AND_JUMP, LEFT = 0, 3, 4, 6


def episode(env, action, seed=None):
    """Holds one action until the episode ends; returns what each step gave."""
    env.reset(seed=seed)
    steps = [env.step(action)]
    while not any(steps[-1][2:4]):
        steps.append(env.step(action))
    return steps


def random_play(env, seed):
    env.reset(seed=seed)
    for action in np.random.default_rng(seed).integers(5, size=40):
        observation, reward, terminated, _, _ = env.step(action)
        yield observation.tobytes(), reward
        if terminated:
            env.reset()


@pytest.mark.parametrize("backend", ["retro", "nes_py"])
def test_keeps_the_gymnasium_contract(backend):
    env = make(backend=backend, render_mode="rgb_array")
    check_env(env, skip_render_check=True)
    assert env.observation_space == gymnasium.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    assert env.render().shape == (224, 240, 3)
    env.close()
    env.close()


@pytest.mark.parametrize(
    ("keywords", "shape", "actions"),
    [
        ({"size": 64, "stack": 1, "actions": "right_only"}, (64, 64, 1), 5),
        ({"size": 16, "stack": 2, "grey": False}, (16, 16, 6), 7),
        ({"size": 224, "actions": "complex"}, (224, 224, 4), 12),
    ],
)
def test_spaces_follow_the_options(keywords, shape, actions):
    env = make(**keywords)
    assert env.action_space.n == actions
    assert env.reset()[0].shape == env.step(actions - 1)[0].shape == shape


def test_observations_are_kept_and_slide_oldest_first():
    observations = np.array([step[0] for step in episode(make(), RUN)])
    np.testing.assert_array_equal(observations[1:, ..., :-1], observations[:-1, ..., 1:])
    assert (observations[0] != observations[-1]).any()


def test_info_reports_the_unscaled_episode():
    steps = episode(make(reward_scale=0.25), RUN)
    _, _, terminated, truncated, info = steps[-1]
    raw, distance = 4 * sum(step[1] for step in steps), info["distance"]
    assert (terminated, truncated) == (True, False)
    assert 250 < distance < 350  # The first enemy.
    assert info == {
        "flag": 0,
        "death": 1,
        "time_out": 0,
        "distance": distance,
        "raw_return": raw,
        "flag_1-1": 0,
        "distance_1-1": distance,
        "return_1-1": raw,
    }


def test_stages_follow_the_seed_and_are_built_on_demand():
    env = make(stages=["1-1", "1-2", "4-1"])

    def draw(seed):
        infos = [env.reset(seed=seed)[1], *(env.reset()[1] for _ in range(15))]
        return [name for info in infos for name in info if name.startswith("return_")]

    env.reset(seed=0)
    assert len(env._games) == 1
    assert set(draw(0)) == {"return_1-1", "return_1-2", "return_4-1"}
    assert draw(0) == draw(0) != draw(1)


@pytest.mark.parametrize("backend", ["retro", "nes_py"])
def test_idle_starts_follow_the_seed_and_earn_nothing(backend):
    env = make(backend=backend, noop_max=60)

    def start(seed):
        assert env.reset(seed=seed)[1]["distance"] == 40
        return bytes(env.game.console.ram), env.step(NOOP)[1]

    starts = [start(seed) for seed in range(6)]
    assert len({ram for ram, _ in starts}) > 3
    assert start(0) == starts[0]
    assert {reward for _, reward in starts} <= {0, -1}


def test_sticky_actions_keep_the_buttons_of_a_frame_at_the_given_rate(monkeypatch):
    env = make(repeat_action_probability=0.25)
    env.reset(seed=0)
    pressed, advance = [], env.game.console.advance

    def record(buttons, **options):
        pressed.append(buttons)
        advance(buttons, **options)

    monkeypatch.setattr(env.game.console, "advance", record)
    late = []
    for _ in range(1000):
        env.reset()
        env.step(RUN)
        late.append(pressed[-4:].count(0))
        assert pressed[-4:] == sorted(pressed[-4:])
    assert np.bincount(late)[:3] / 1000 == pytest.approx([0.75, 0.19, 0.05], abs=0.04)


def test_a_stall_truncates_and_progress_does_not():
    env = make(stall_steps=5)
    for action in (NOOP, LEFT):
        steps = episode(env, action)
        assert (len(steps), *steps[-1][2:4]) == (5, False, True)
    assert episode(env, RUN)[-1][2:4] == (True, False)


def test_refuses_a_step_out_of_turn_or_out_of_range():
    env = make(stall_steps=1)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(NOOP)
    env.reset()
    with pytest.raises(ValueError, match="from 0 to 6"):
        env.step(-1)
    env.step(NOOP)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(NOOP)


def test_games_that_share_the_emulator_do_not_disturb_each_other():
    def player(seed):
        return random_play(make(stages=["1-1", "1-2"], backend="retro"), seed)

    alone = [tuple(player(seed)) for seed in range(3)]
    in_turns = zip(*map(player, range(3)), strict=True)
    assert list(zip(*in_turns, strict=True)) == alone
    with concurrent.futures.ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda seed: tuple(player(seed)), range(3))) == alone


def test_is_silent_and_needs_no_display():
    program = (
        "from distributed.envs.mario import make\n"
        "for backend in ('retro', 'nes_py'): env = make(backend=backend); env.reset(); env.step(0)"
    )
    environment = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"stage": ["1-1"]}, "Did you mean stages"),
        ({"stages": "1-1"}, "must be a list"),
        ({"stages": []}, "is empty"),
        ({"stages": ["9-1"]}, "world from 1 to 8"),
        ({"actions": "simpel"}, "Did you mean simple"),
        ({"backend": "nes-py"}, "Did you mean nes_py"),
        ({"frame_skip": 0}, "at least 1"),
        ({"reward_scale": float("nan")}, "finite"),
        ({"render_mode": "ansi"}, "rgb_array"),
    ],
)
def test_bad_arguments_are_explained(keywords, message):
    with pytest.raises(SettingsError, match=message):
        make(**keywords)


@pytest.mark.parametrize(
    ("package", "backend", "extra"),
    [
        ("gym_super_mario_bros", "retro", "mario"),
        ("cv2", "auto", "mario"),
        ("nes_py", "nes_py", "mario"),
        ("stable_retro", "retro", "retro"),
    ],
)
def test_names_the_missing_extra(package, backend, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SettingsError, match=f"'{extra}' extra"):
        make(backend=backend)


def test_auto_prefers_retro_and_falls_back(monkeypatch):
    def console_name():
        env = make()
        env.reset()
        return type(env.game.console).__name__

    assert console_name() == "RetroConsole"
    monkeypatch.setitem(sys.modules, "stable_retro", None)
    assert console_name() == "NesPyConsole"


def test_the_raw_game_points_to_the_preset():
    (warning,) = examine_env(Env(id="SuperMarioBros-v0")).warnings
    assert "--gin_files=mario_ppo.gin" in warning


def test_only_new_ground_pays_and_the_flag_has_its_reward():
    earned = {}
    for new_ground in (False, True):
        env = make(new_ground=new_ground, flag_reward=500)
        env.reset(seed=0)
        for action in [RUN] * 10 + [LEFT] * 25:
            env.step(action)
        before = env.game.distance
        earned[new_ground] = sum(env.step(RUN)[1] for _ in range(10))
        assert env.game.distance == before
    assert earned[False] > 20 and earned[True] <= 0
    with env.game.console.in_use():
        env.game.console.ram[game.GAME_MODE] = 2  # As when a castle is won.
    _, reward, terminated, _, info = env.step(RUN)
    assert reward == pytest.approx(500, abs=5) and terminated
    assert info["flag"] == 1 and info["raw_return"] < 500


def test_a_loop_to_before_the_stages_start_is_no_distance():
    env = make(stages=["4-4"])
    env.reset(seed=0)
    with env.game.console.in_use():
        for page in (game.X_PAGE, 0x071A, 0x071B):  # Mario's, and those of the screen's edges.
            env.game.console.ram[page] = 255
    assert max(env.step(NOOP)[4]["distance"] for _ in range(2)) < 100


def test_a_fatal_jump_gives_back_the_ground_that_it_gained():
    earned = {}
    for new_ground in (False, True):
        env = make(stages=["1-3"], new_ground=new_ground)
        env.reset(seed=0)
        earned[new_ground] = 0
        while env.game.distance < 220:
            env.step(RUN)
        take_off = env.game.distance
        while not env.game.ending:
            earned[new_ground] += env.step(RUN_AND_JUMP)[1]
    leap = env.game.distance - take_off
    assert env.game.ending == "death" and leap > 50
    assert earned[False] - earned[True] == pytest.approx(leap, abs=5)


def test_a_saved_game_goes_on_as_the_one_that_was_saved():
    env = make(new_ground=True, backend="retro")
    env.reset(seed=0)
    for action in [RUN] * 10 + [LEFT] * 15:
        env.step(action)
    saved = env.game.save()
    rewards = [env.step(RUN)[1] for _ in range(25)]
    assert rewards[0] <= 0 < rewards[-1]
    env.game.go_on_from(saved)
    assert [env.step(RUN)[1] for _ in range(25)] == rewards


def test_a_retry_starts_on_the_way_and_counts_in_no_figure_of_whole_episodes():
    env = make(retry_share=0.5, new_ground=True, backend="retro")
    whole = episode(env, RUN, seed=0)
    episodes = [episode(env, RUN) for _ in range(20)]
    retries = [each for each in episodes if "flag" not in each[-1][4]]
    assert 0 < len(retries) < len(episodes)
    assert all(steps[-1][4] == {"retry_flag": 0} for steps in retries)
    assert min(map(len, retries)) < len(whole) / 2
    assert all(len(episode(env, RUN, seed)) == len(whole) for seed in range(5))


def play_whole(starts, places, ending):
    """Shows `starts` an episode from the stage's start. A place's saved game is its capitals."""
    starts.draw(types.SimpleNamespace(integers=lambda _: 0, random=lambda: 1))
    for place in places:
        at = types.SimpleNamespace(stage="1-1", place=lambda _, at=place: at, save=place.upper)
        starts.note_step(at)
    starts.note_end(types.SimpleNamespace(stage="1-1", ending=ending))


def test_a_retry_prefers_the_place_that_is_seldom_reached():
    starts = Starts(Mario(retry_share=0.9))
    random = np.random.default_rng(0)
    for places in [["near", "far"]] + [["near"]] * 500:
        play_whole(starts, places, "flag")
    drawn = [starts.draw(random)[1] for _ in range(50)]
    assert drawn.count("FAR") > 5 * drawn.count("NEAR")


def test_half_of_the_retries_start_just_before_the_last_failure():
    starts = Starts(Mario(retry_share=0.9))
    random = np.random.default_rng(0)
    play_whole(starts, "abcdefghijklmnopqrstuvwxyz", "flag")
    for _ in range(500):
        play_whole(starts, "abcdefgh", "death")
    retries = [saved for _ in range(500) if (saved := starts.draw(random)[1])]
    assert np.mean([saved in "EFGH" for saved in retries]) == pytest.approx(0.5, abs=0.07)


def test_on_nes_py_every_episode_starts_at_the_stages_start():
    env = make(retry_share=0.9, backend="nes_py")
    whole = episode(env, RUN, seed=0)
    assert [len(episode(env, RUN)) for _ in range(3)] == [len(whole)] * 3


def test_a_stage_that_is_mastered_is_drawn_less():
    starts = Starts(Mario(stages=["1-1", "1-2"], draw_by_failures=True))
    random = np.random.default_rng(0)
    drawn = []
    for _ in range(1000):
        stage, _ = starts.draw(random)
        starts.note_end(
            types.SimpleNamespace(stage=stage, ending="flag" if stage == "1-1" else None)
        )
        drawn.append(stage)
    assert drawn[400:].count("1-1") / 600 == pytest.approx(1 / 12, abs=0.04)
