"""Super Mario Bros., one stage per episode: `Env.id = 'distributed.envs.mario:make'`."""

from typing import Any

import gymnasium

from distributed.envs.mario.options import Mario
from distributed.envs.mario.rom import rom_path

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
