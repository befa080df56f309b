"""The keyword arguments of `make`."""

import dataclasses
import re
from typing import Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.section import Section, setting


@dataclasses.dataclass(frozen=True)
class Mario(Section):
    """What is played, and what the agent sees of it."""

    stages: tuple[str, ...] = setting(
        ("1-1",), "Each episode plays one of these, from '1-1' to '8-4', at random."
    )
    actions: Literal["right_only", "simple", "complex"] = setting(
        "simple", "The 5, 7 or 12 actions of gym-super-mario-bros."
    )
    frame_skip: int = setting(4, "Frames for which an action is held.", least=1, most=60)
    size: int = setting(84, "Height and width of an observation.", least=16, most=224)
    stack: int = setting(4, "Pictures in an observation, oldest first.", least=1, most=32)
    grey: bool = setting(True, "One channel per picture rather than three.")
    reward_scale: float = setting(
        1.0, "Multiplies the game's reward, and so the returns that a run reports.", above=0
    )
    backend: Literal["auto", "retro", "nes_py"] = setting(
        "auto", "The emulator. 'auto': stable-retro if it is installed."
    )
    stall_steps: int | None = setting(
        None,
        "Truncate an episode after this many steps without progress to the right, or along the way "
        "that `new_ground` has found through a maze.",
        least=1,
    )
    render_mode: Literal["rgb_array", "human"] | None = setting(None, "As in Gymnasium.")
    noop_max: int = setting(
        0, "An episode opens with 1 to this many idle frames.", least=0, most=60
    )
    repeat_action_probability: float = setting(
        0.0, "The chance that a frame keeps the buttons of the one before.", least=0, most=0.9
    )
    new_ground: bool = setting(
        False,
        "Pay only for ground that is new to the episode, and nothing for a fatal jump. A maze's "
        "loop ends the episode, and the way through it is paid once an episode has found it.",
    )
    flag_reward: float = setting(0.0, "Is added at the flag, in the game's units.", least=0)
    retry_share: float = setting(
        0.0,
        "The share of episodes that start before a failure, or at a place that is seldom reached. "
        "On nes-py, which keeps only one state, none does.",
        least=0,
        most=0.9,
    )
    draw_by_failures: bool = setting(False, "Play a stage the more often, the more often it fails.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.stages:
            raise SettingsError("Mario.stages is empty. Name at least one stage, such as '1-1'.")
        for stage in self.stages:
            if not re.fullmatch("[1-8]-[1-4]", stage):
                raise SettingsError(
                    f"Mario.stages has {stage!r}. A stage is a world from 1 to 8, a hyphen and "
                    "a number from 1 to 4, such as '1-2'."
                )
