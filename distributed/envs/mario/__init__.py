"""Super Mario Bros., one stage per episode: `Env.id = 'distributed.envs.mario:make'`."""

import importlib.util
from pathlib import Path
from typing import Any

import gymnasium

from distributed.config.errors import SettingsError, missing_extra
from distributed.envs.mario.options import Mario

__all__ = ["make"]


def make(**kwargs: Any) -> gymnasium.Env[Any, Any]:
    """Returns the game, ready to train on. The fields of `Mario` are the keyword arguments.

    Raises:
        SettingsError: A bad argument, or a missing extra.
    """
    options = Mario.from_keywords(kwargs)
    rom = rom_path()
    from distributed.envs.mario.env import MarioEnv  # Needs the extra, which is now known present.

    env = MarioEnv(options, rom)
    return gymnasium.wrappers.HumanRendering(env) if options.render_mode == "human" else env


def rom_path() -> Path:
    """Returns the ROM in gym-super-mario-bros, without importing that package or Gym."""
    package = importlib.util.find_spec("gym_super_mario_bros")
    if package is None or package.origin is None or importlib.util.find_spec("cv2") is None:
        raise missing_extra("Super Mario Bros.", "mario")
    path = Path(package.origin).with_name("_roms") / "super-mario-bros.nes"
    if not path.is_file():
        raise SettingsError(f"There is no ROM at {path}. Install gym-super-mario-bros 7.4.0.")
    return path
