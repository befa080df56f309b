"""The game as a Gymnasium environment."""

import collections
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import gymnasium
import numpy as np

from distributed.config.errors import missing_extra
from distributed.envs.mario.console import DOWN, LEFT, RIGHT, UP, A, B, Console
from distributed.envs.mario.game import Game, SavedGame
from distributed.envs.mario.maze import Maze
from distributed.envs.mario.options import Mario
from distributed.envs.mario.starts import Starts
from distributed.envs.spec.fields import Array

_RIGHT_ONLY = (0, RIGHT, RIGHT | A, RIGHT | B, RIGHT | A | B)
_SIMPLE = (*_RIGHT_ONLY, A, LEFT)
_COMPLEX = (*_SIMPLE, LEFT | A, LEFT | B, LEFT | A | B, DOWN, UP)
_ACTION_SETS = {"right_only": _RIGHT_ONLY, "simple": _SIMPLE, "complex": _COMPLEX}
_MOST_HELD_FRAMES = 32
# A maze's way on can lie to the left, where a policy that is paid to run right never looks.
_TURN_BACK_SHARE = 0.5
_MOST_FRAMES_BACK = 96


class MarioEnv(gymnasium.Env[Array, Any]):
    """One life on one stage per episode, seen as a stack of small pictures.

    Attributes:
        game: The stage being played; None before the first reset.
    """

    def __init__(self, options: Mario, rom: Path) -> None:
        cv2.setNumThreads(1)  # The pictures are tiny, and the other cores have their own work.
        self._options, self._rom = options, rom
        self._new_console = _console_type(options.backend)
        self._starts = Starts(options)
        self._buttons = _ACTION_SETS[options.actions]
        self._games: dict[str, Game] = {}
        self._pictures: collections.deque[Array] = collections.deque(maxlen=options.stack)
        self._screen: Array | None = None
        self._playing = False
        self.game: Game | None = None

        self._shape = (options.size, options.size, options.stack * (1 if options.grey else 3))
        self.observation_space = gymnasium.spaces.Box(0, 255, self._shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._buttons))
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / options.frame_skip}
        self.render_mode = "rgb_array" if options.render_mode else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:  # A seeded episode must not depend on those before it.
            self._starts = Starts(self._options)
            for game in self._games.values():
                game.maze = Maze()
        stage, saved = self._starts.draw(self.np_random)
        if stage not in self._games:
            console = self._new_console(self._rom)
            self._games[stage] = Game(console, stage, self._options.new_ground)
        self.game = self._games[stage]
        most = self._options.noop_max
        idle_frames = int(self.np_random.integers(1, most + 1)) if most else 0
        self._screen = self._retry(self.game, saved) if saved else self.game.restart(idle_frames)
        self._pictures.extend([self._shrink(self._screen)] * self._options.stack)
        self._return = self._best_progress = self._stalled_steps = 0
        self._playing = True
        return self._observation(), self._info(self.game)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        game = self.game
        options = self._options
        if game is None or not self._playing:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
        if not 0 <= action < len(self._buttons):
            raise ValueError(f"An action is from 0 to {len(self._buttons) - 1}, not {action}.")
        sticky = options.repeat_action_probability
        delay = self.np_random.geometric(1 - sticky) - 1 if sticky else 0
        reward, self._screen = game.play(self._buttons[action], options.frame_skip, delay)
        self._pictures.append(self._shrink(self._screen))
        self._return += reward
        self._stalled_steps = 0 if game.progress > self._best_progress else self._stalled_steps + 1
        self._best_progress = max(self._best_progress, game.progress)

        terminated = game.ending is not None
        # A stall is no rule of the game, and as a true ending it would be a death without penalty.
        truncated = not terminated and self._stalled_steps == options.stall_steps
        self._playing = not (terminated or truncated)
        if self._playing:
            self._starts.note_step(game)
        else:
            self._starts.note_end(game)
        scaled = (reward + options.flag_reward * (game.ending == "flag")) * options.reward_scale
        return self._observation(), scaled, terminated, truncated, self._info(game)

    def render(self) -> Any:
        """Returns the full-colour screen, whatever the render mode."""
        return None if self._screen is None else self._screen.copy()

    def close(self) -> None:
        self.game = None
        while self._games:
            self._games.popitem()[1].console.close()

    def _retry(self, game: Game, saved: SavedGame) -> Array:
        """Goes on from `saved` with random buttons held, which finds what the policy would not."""
        game.go_on_from(saved)
        buttons = self._buttons[self.np_random.integers(len(self._buttons))]
        most_frames = _MOST_HELD_FRAMES
        if game.maze.has_loops and self.np_random.random() < _TURN_BACK_SHARE:
            buttons, most_frames = LEFT, _MOST_FRAMES_BACK
        _, screen = game.play(buttons, int(self.np_random.integers(1, most_frames + 1)))
        return game.go_on_from(saved) if game.ending else screen

    def _shrink(self, screen: Array) -> Array:
        size = self._options.size
        picture = cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY) if self._options.grey else screen
        # Area averaging is fast only by whole factors, so halve, then interpolate what is left.
        while len(picture) >= 2 * size:
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return cv2.resize(picture, (size, size), interpolation=cv2.INTER_LINEAR)

    def _observation(self) -> Array:
        return cv2.merge(list(self._pictures)).reshape(self._shape)

    def _info(self, game: Game) -> dict[str, Any]:
        flag = int(game.ending == "flag")
        if self._starts.is_retry:  # It would flatter the figures of whole episodes.
            return {"retry_flag": flag}
        return {
            "flag": flag,
            "death": int(game.ending == "death"),
            "time_out": int(game.ending == "time_out"),
            "distance": game.distance,
            "raw_return": self._return,
            f"flag_{game.stage}": flag,
            f"distance_{game.stage}": game.distance,
            f"return_{game.stage}": self._return,
        }


def _console_type(backend: str) -> Callable[[Path], Console]:
    if backend != "nes_py" and importlib.util.find_spec("stable_retro"):
        from distributed.envs.mario.retro_console import RetroConsole

        return RetroConsole
    if backend == "retro":
        raise missing_extra("Mario's 'retro' back end", "retro")
    if not importlib.util.find_spec("nes_py"):
        raise missing_extra("Mario's 'nes_py' back end", "mario")
    from distributed.envs.mario.nes_py_console import NesPyConsole

    return NesPyConsole
