"""Scripted play on both back ends, against the unmodified gym-super-mario-bros environment."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest

pytest.importorskip("gym_super_mario_bros")
pytest.importorskip("stable_retro")

import gym_super_mario_bros
from nes_py import nes_env

from distributed.envs.mario import game as rules
from distributed.envs.mario import rom_path
from distributed.envs.mario.console import DOWN, RIGHT, A, B
from distributed.envs.mario.nes_py_console import NesPyConsole
from distributed.envs.mario.retro_console import RetroConsole

SKIP = 4
RUN, LEAP = RIGHT | B, RIGHT | B | A
LAST_SECONDS = {0x07F8: 0, 0x07F9: 0, 0x07FA: 2}
UNHURT = {0x079E: 255}
AREA_OF_1_1 = {0x0750: 0x25}  # In 1-1 this byte points at the coin room, ready for the pipe.


def from_page(page):
    """RAM that makes the game load the stage again, at a later screen."""
    return {0x075B: page, 0x0772: 0, rules.PLAYER_STATE: 0}


@dataclasses.dataclass(frozen=True, eq=False)
class Script:
    """Buttons to repeat, RAM to write before some of the steps, and how that must end."""

    stage: str
    buttons: tuple
    ending: str
    pokes: dict = dataclasses.field(default_factory=dict)

    def steps(self):
        for step, buttons in zip(range(300), itertools.cycle(self.buttons)):
            yield self.pokes.get(step, {}), buttons


SCRIPTS = {
    "enemy": Script("1-1", (RUN,), "death"),
    "enemy_underground": Script("1-2", (RUN,), "death"),
    "pit": Script("1-3", (RUN,), "death"),
    "lava": Script("1-4", (RUN,), "death"),
    "clock": Script("1-1", (RIGHT,), "time_out", {0: LAST_SECONDS}),
    "clock_under_water": Script("2-2", (RIGHT, RIGHT | A), "time_out", {0: LAST_SECONDS}),
    "flagpole": Script("1-1", (RUN, LEAP, LEAP, LEAP), "flag", {0: from_page(12) | AREA_OF_1_1}),
    "flagpole_in_the_trees": Script("1-3", (RUN, LEAP, LEAP, LEAP), "flag", {0: from_page(9)}),
    "axe": Script("1-4", (RUN,) * 5 + (LEAP,) * 3, "flag", {0: from_page(7), 2: UNHURT}),
    "pipe": Script(
        "1-1",
        (DOWN,) * 24 + (RIGHT,) * 99,
        "time_out",
        {0: from_page(3) | AREA_OF_1_1, 2: {rules.X_IN_PAGE: 152, 0x00CE: 100}, 30: LAST_SECONDS},
    ),
}
each_script = pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)


@functools.cache
def booted(console_type, stage):
    return rules.Game(console_type(rom_path()), stage)


@functools.cache
def unmodified(stage):
    return gym_super_mario_bros.SuperMarioBrosEnv(target=tuple(map(int, stage.split("-"))))


def poke(ram, values):
    for address, value in values.items():
        ram[address] = value


def play(console_type, script):
    """Returns each step's reward, the ending and the distance."""
    game = booted(console_type, script.stage)
    game.restart()
    rewards = []
    for values, buttons in script.steps():
        with game.console.in_use():
            poke(game.console.ram, values)
        rewards.append(game.play(buttons, SKIP)[0])
        if game.ending:
            break
    return rewards, game.ending, game.distance


def play_unmodified(env, script):
    rewards = []
    for values, buttons in script.steps():
        poke(env.ram, values)
        rewards.append(0)
        for _ in range(SKIP):
            _, reward, done, info = env.step(buttons)
            rewards[-1] += reward
            if done:
                return rewards, "flag" if info["flag_get"] else "death" if info[
                    "time"
                ] else "time_out"
    return rewards, None


@each_script
def test_nes_py_is_the_unmodified_environment_and_retro_is_a_frame_or_two_off(script):
    env = unmodified(script.stage)
    env.reset()
    rewards, ending, distance = play(NesPyConsole, script)
    assert (rewards, ending) == play_unmodified(env, script)
    assert ending == script.ending
    assert bytes(booted(NesPyConsole, script.stage).console.ram) == bytes(env.ram)

    fast_rewards, fast_ending, fast_distance = play(RetroConsole, script)
    assert fast_ending == ending
    assert len(fast_rewards) == pytest.approx(len(rewards), abs=1)
    assert sum(fast_rewards) == pytest.approx(sum(rewards), abs=6)
    assert fast_distance == pytest.approx(distance, abs=6)


@each_script
def test_retro_is_scored_as_the_unmodified_environment_would_score_it(script, monkeypatch):
    rewards, ending, _ = play(RetroConsole, script)
    env, game = unmodified(script.stage), booted(RetroConsole, script.stage)
    game.restart()
    console = game.console
    # The reference's own rules, with the other emulator under them.
    monkeypatch.setattr(env, "ram", np.asarray(console.ram))
    monkeypatch.setattr(nes_env._LIB, "Step", lambda _: console.advance(env.controllers[0][0]))
    with console.in_use():
        env.reset()
        assert (rewards, ending) == play_unmodified(env, script)
    assert ending == script.ending


def test_a_pipe_moves_mario_but_earns_nothing():
    game = booted(RetroConsole, "1-1")
    rewards, _, distance = play(RetroConsole, SCRIPTS["pipe"])
    with game.console.in_use():
        assert game.console.ram[rules.X_PAGE] == 0  # The coin room.
    assert distance == 3 * 256 + 152
    assert max(rewards) <= 3 * SKIP
    assert game.progress < 100


@pytest.mark.parametrize("stage", ["1-1", "1-2", "1-3", "1-4", "2-2"])
def test_both_back_ends_show_the_same_picture(stage):
    slow, fast = (booted(kind, stage) for kind in (NesPyConsole, RetroConsole))
    for game in (slow, fast):
        game.restart()
    differs = (slow.play(0, 12)[1] != fast.play(0, 12)[1]).any(axis=-1)
    assert differs.mean() < 0.005  # A blinking coin or a walking enemy may be a frame apart.


@pytest.mark.parametrize("stage", ["1-1", "8-3"])
def test_leaving_frames_undrawn_changes_neither_play_nor_picture(stage):
    hidden, drawn = (rules.Game(RetroConsole(rom_path()), stage) for _ in range(2))
    for buttons in np.random.default_rng(0).choice([RUN, LEAP, LEAP], 250):
        reward, screen = hidden.play(buttons, SKIP)
        frames = [drawn.play(buttons, 1) for _ in range(SKIP) if not drawn.ending]
        assert reward == sum(reward for reward, _ in frames)
        with hidden.console.in_use():
            ram = bytes(hidden.console.ram)
        with drawn.console.in_use():
            assert ram == bytes(drawn.console.ram)
        if hidden.ending:
            assert screen.mean() == pytest.approx(frames[-1][1].mean(), abs=1)  # Or one frame on.
            hidden.restart()
            drawn.restart()
        else:
            np.testing.assert_array_equal(screen, frames[-1][1])


def test_every_stage_starts_where_it_should():
    starts = set()
    for world, stage in itertools.product(range(1, 9), range(1, 5)):
        game = rules.Game(RetroConsole(rom_path()), f"{world}-{stage}")
        with game.console.in_use():
            ram = game.console.ram
            assert (ram[rules.WORLD] + 1, ram[rules.STAGE] + 1, game.distance) == (world, stage, 40)
        starts.add(game.restart().tobytes())
    assert len(starts) == 32
