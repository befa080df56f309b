"""Atari games with DeepMind's preprocessing: `Env.id = 'distributed.envs.atari:make'`."""

import collections
import dataclasses
from typing import Any, Literal

import gymnasium
import numpy as np

from distributed.config.errors import SettingsError, did_you_mean, missing_extra
from distributed.config.settings.section import Section, setting, share
from distributed.envs.spec.fields import Array

try:
    import ale_py
    import cv2
    from ale_py import roms
except ImportError as error:
    raise missing_extra("Atari", "atari") from error

__all__ = ["make"]

_HALF_AN_HOUR_OF_FRAMES = 108_000
_MULTIPLAYER_ONLY = ("combat", "joust", "maze_craze", "warlords")  # ALE exits on loading these.


@dataclasses.dataclass(frozen=True)
class Atari(Section):
    """The keyword arguments of `make`."""

    game: str = setting("Pong", "The game, such as 'SpaceInvaders' or 'space_invaders'.")
    frame_skip: int = setting(4, "Frames for which an action is held.", least=1, most=60)
    size: int = setting(84, "Height and width of an observation.", least=16, most=210)
    stack: int = setting(4, "Pictures in an observation, oldest first.", least=1, most=32)
    noop_max: int = setting(30, "A game opens with up to this many idle frames.", least=0, most=999)
    fire_on_reset: bool = setting(True, "Press FIRE to begin, in games that have it.")
    episodic_life: bool = setting(False, "Make each life an episode.")
    clip_reward: bool = setting(False, "Give only the sign of a reward.")
    repeat_action_probability: float = share(0.0, "ALE's sticky actions.")
    render_mode: Literal["rgb_array", "human"] | None = setting(None, "As in Gymnasium.")


def make(game: str = "Pong", **kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Returns a game, ready to train on. The fields of `Atari` are the keyword arguments.

    Raises:
        SettingsError: An unknown game or a bad argument.
    """
    options = Atari.from_keywords({"game": game, **kwargs})
    env = _AtariEnv(options)
    return gymnasium.wrappers.HumanRendering(env) if options.render_mode == "human" else env


def _rom_id(game: str) -> str:
    playable = (rom for rom in roms.get_all_rom_ids() if rom not in _MULTIPLAYER_ONLY)
    by_title = {rom.title().replace("_", ""): rom for rom in playable}
    for title, rom in by_title.items():
        if title.lower() == game.replace("_", "").lower():
            return rom
    bare = game.removeprefix("ALE/").partition("-v")[0].removesuffix("NoFrameskip")
    hint = did_you_mean(bare, by_title) or " Give a title such as Pong or SpaceInvaders."
    raise SettingsError(f"There is no one-player Atari game {game!r}.{hint}")


class _AtariEnv(gymnasium.Env[Array, Any]):
    """Drives ALE itself, since Gymnasium's wrapper also fetches the screens that it skips."""

    def __init__(self, options: Atari) -> None:
        cv2.setNumThreads(1)  # The pictures are tiny, and the other cores have their own work.
        self._options = options
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._console = ale_py.AtariEnv(
            _rom_id(options.game),
            obs_type="ram",
            frameskip=1,
            repeat_action_probability=options.repeat_action_probability,
            max_num_frames_per_episode=_HALF_AN_HOUR_OF_FRAMES,
        )
        self.ale = self._console.ale
        self._actions = self.ale.getMinimalActionSet()
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._pictures: collections.deque[Array] = collections.deque(maxlen=options.stack)
        self._between_lives = False
        self._score = 0

        self._shape = (options.size, options.size, options.stack)
        self.observation_space = gymnasium.spaces.Box(0, 255, self._shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._actions))
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 60 / options.frame_skip}
        self.render_mode = "rgb_array" if options.render_mode else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self._between_lives:
            self._new_game(seed)
        self._between_lives = False
        if self._options.fire_on_reset and ale_py.Action.FIRE in self._actions:
            self._hold(ale_py.Action.FIRE, self._options.frame_skip)
            self._hold(ale_py.Action.NOOP, self._options.frame_skip)
        self._pictures.extend([self._picture()] * self._options.stack)
        return self._observation(), self._info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not self._pictures:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset() first.")
        if not 0 <= action < len(self._actions):
            raise ValueError(f"An action is from 0 to {len(self._actions) - 1}, not {action}.")
        ale = self.ale
        options = self._options
        lives = ale.lives()
        points = self._hold(self._actions[action], options.frame_skip)
        self._pictures.append(self._picture())
        # Some games show no lives for a few frames before they are over.
        lost_life = 0 < ale.lives() < lives and not ale.game_over()
        self._between_lives = options.episodic_life and lost_life
        terminated = self._between_lives or ale.game_over(with_truncation=False)
        reward = float(np.sign(points) if options.clip_reward else points)
        return self._observation(), reward, terminated, ale.game_truncated(), self._info()

    def render(self) -> Any:
        """Returns the full-colour screen, whatever the render mode."""
        return self.ale.getScreenRGB()

    def _new_game(self, seed: int | None) -> None:
        self._console.reset(seed=seed)
        self._score = 0
        most = self._options.noop_max
        self._hold(ale_py.Action.NOOP, int(self.np_random.integers(1, most + 1)) if most else 0)

    def _hold(self, action: ale_py.Action, frames: int) -> int:
        """Runs `frames` frames, keeps the last two screens, and returns the points won."""
        points = sum(self.ale.act(action) for _ in range(frames - 1))
        self.ale.getScreenGrayscale(self._screens[0])
        if frames:
            points += self.ale.act(action)  # ALE stands still once the game is over.
        self.ale.getScreenGrayscale(self._screens[1])
        self._score += points
        return points

    def _picture(self) -> Array:
        # Many sprites are drawn on every other frame only.
        brightest = np.maximum(*self._screens)
        return cv2.resize(brightest, self._shape[:2], interpolation=cv2.INTER_AREA)

    def _observation(self) -> Array:
        return cv2.merge(list(self._pictures)).reshape(self._shape)

    def _info(self) -> dict[str, Any]:
        info = {"lives": self.ale.lives()}
        if not self._between_lives:  # So that an episode's last info never holds part of a score.
            info["score"] = self._score
        return info
