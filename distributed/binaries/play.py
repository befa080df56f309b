"""Runs a trained policy in its environment.

Examples:
  rollcast play --run_id=first --render
  rollcast play --root_dir=results/first --episodes=100 --which=final
  rollcast play --run_id=first --seconds=30 --video=game.mp4

Every setting is the run's own unless you give it.
"""

import math
import time
from pathlib import Path

from distributed.api.stored_runs import load_chosen
from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.user_code import absolute_path
from distributed.experience.demonstrations.npz import is_recording
from distributed.experience.episodes import OUTCOMES
from distributed.reporting.records.monitor import Episode
from distributed.reporting.terminal.progress_text import printable
from distributed.roles.player import PlayOptions, load_play_config, play
from distributed.storage.atomic_files import read_json_if_any, unwritable_part, write_json
from distributed.storage.checkpoints import WHICH_DOC
from distributed.storage.directory import RunDirectory

_MOST_LISTED_EPISODES = 10
_PROGRESS_INTERVAL_S = 5.0

_CONFIG = shared_flags.ConfigFlags(
    listed={
        "seed": "Seeds the first episode; by default Evaluation.seed, unless it records.",
        "env": "Play in this environment instead of the run's.",
        "env_kwargs": "A JSON object, merged by key over the environment's arguments.",
        "opponent": "Play against this: random, a function or a run.",
    }
    | {
        name: SHORTHANDS[name].doc
        for name in ("max_episode_steps", "env_python", "env_executable", "env_args")
    }
)
_ROOT = shared_flags.RootFlag()
_WHICH = flag_values.DEFINE_string("which", None, WHICH_DOC)
_SIDE = flag_values.DEFINE_string(
    "side", None, "With several policies: the one that plays against --opponent."
)
_SAMPLE = flag_values.DEFINE_bool(
    "sample", None, "Sample actions; by default as when the policy was scored."
)
_EPISODES = flag_values.DEFINE_integer(
    "episodes", None, "Stop after so many; without --seconds, Evaluation.episodes.", 1
)
_SECONDS = flag_values.DEFINE_float("seconds", None, "Stop after so long.", 0)
_RENDER = flag_values.DEFINE_bool("render", False, "Show the game in a window.")
_VIDEO = flag_values.DEFINE_string("video", None, "Record the game in this mp4 file.")
_RECORD = flag_values.DEFINE_string(
    "record", None, "Write the episodes to this .npz file, as demonstrations for `pretrain`."
)
_FPS = flag_values.DEFINE_float(
    "fps", None, "Steps per second; by default the env's own.", 0.1, 1000
)
_OUTPUT = flag_values.DEFINE_string(
    "output", None, "The report; by default play.json in --root_dir."
)


def main() -> None:
    directory = _ROOT.directory()
    greedy = None if _SAMPLE.value is None else not _SAMPLE.value
    config = load_play_config(
        directory, _CONFIG.sources(), greedy, records=_RECORD.value is not None, side=_SIDE.value
    )
    output = _output_path(directory)
    policy = load_chosen(directory, _WHICH.value, config, greedy=config.evaluation.greedy)
    timed = _SECONDS.value is not None
    options = PlayOptions(
        episodes=_EPISODES.value or (math.inf if timed else config.evaluation.episodes),
        seconds=math.inf if _SECONDS.value is None else _SECONDS.value,
        render=_RENDER.value,
        video=absolute_path(_VIDEO.value) if _VIDEO.value else None,
        fps=_FPS.value,
        record=None if _RECORD.value is None else _record_path(_RECORD.value),
        side=_SIDE.value,
    )
    apply_user_gin(config.user_gin)
    if not policy.is_greedy:
        print("The policy samples its actions.")
    report = play(config, policy, options, _EpisodePrinter().add)
    output.parent.mkdir(parents=True, exist_ok=True)
    write_json(output, report)
    spread = "mean {mean:g}, from {min:g} to {max:g}".format_map(report["gauges"]["return"])
    print(f"Return over {report['episodes']} episode(s): {spread}. The report is {output}.")
    for name in config.agents.policies:
        if gauge := report["gauges"].get(f"return_{name}"):
            print(f"The mean return of {name} is {gauge['mean']:g}.")
    if "score" in report:
        print(f"The mean {printable(report['metric'])} is {report['score']:g}.")
    if ("elo" in report or options.side) and OUTCOMES[0] in report["gauges"]:
        wins, draws, losses = (report["gauges"][name]["mean"] for name in OUTCOMES)
        lead = f": {report['elo']:+.0f} Elo" if "elo" in report else ""
        print(f"Won {wins:.0%}, drew {draws:.0%} and lost {losses:.0%}{lead}.")
    if options.record:
        print(f"Recorded {report['recorded_steps']:,} steps in {options.record}.")


def _output_path(directory: RunDirectory) -> Path:
    """Checks now what would otherwise fail only after the last episode."""
    given = _OUTPUT.value or f"{directory.root}/"
    output = absolute_path(given)
    if output.is_dir() or given.endswith("/"):
        output /= "play.json"
    if not _is_writable(output):
        raise SettingsError(f"Cannot write the report {output}. Give --output another file.")
    if _has_content(output) and not {"returns", "gauges"} <= read_json_if_any(output).keys():
        raise SettingsError(f"{output} is no report of `play`, and is kept. Give another --output.")
    return output


def _record_path(given: str) -> Path:
    if not (given.endswith(".npz") and _is_writable(path := absolute_path(given))):
        raise SettingsError(f"--record needs an .npz file that can be written, not {given!r}.")
    if _has_content(path) and not is_recording(path):
        raise SettingsError(
            f"{path} is no recording of `play`, and is kept. Give another --record."
        )
    return path


def _has_content(file: Path) -> bool:
    return file.is_file() and file.stat().st_size > 0


def _is_writable(file: Path) -> bool:
    is_special = file.exists() and not file.is_file()
    return not (is_special or unwritable_part(file.parent))


class _EpisodePrinter:
    """Prints a line for each of the first episodes, and after those a mean every few seconds."""

    def __init__(
        self,
    ) -> None:
        self._total = 0.0
        self._printed_at = time.monotonic()

    def add(self, number: int, episode: Episode) -> None:
        self._total += episode.reward
        if number <= _MOST_LISTED_EPISODES:
            line = f"Episode {number}: return {episode.reward:g} in {episode.length} steps."
        elif time.monotonic() - self._printed_at >= _PROGRESS_INTERVAL_S:
            line = f"{number:,} episodes so far, with a mean return of {self._total / number:g}."
        else:
            return
        print(line, flush=True)
        self._printed_at = time.monotonic()


if __name__ == "__main__":
    run_binary(main)
