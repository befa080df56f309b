"""Runs an exported policy in its environment, with no TensorFlow."""

import contextlib
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from distributed.algorithms.sides import seats_by_policy
from distributed.collection.exported import LONGEST_EPISODE, Exported, ExportedPolicy, ExportedTeam
from distributed.collection.players import Lineup, Match, load_fixed, load_opponent, load_sides
from distributed.config import formats
from distributed.config.errors import RollcastError, SettingsError, option
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.capabilities import RECORDING, check_features
from distributed.config.settings.config import Config
from distributed.config.settings.shared import RANDOM, Curriculum
from distributed.envs.batches.batch import EnvBatch
from distributed.envs.opening import GuardedEnvs
from distributed.envs.spec.fields import EnvSpec, Observation
from distributed.envs.spec.seats import SeatView
from distributed.experience.demonstrations.npz import Recorder
from distributed.experience.episodes import Record, episode_values
from distributed.process.deadlines import Watchdog
from distributed.reporting.plots.video import DEFAULT_FPS, VideoWriter, Window
from distributed.reporting.records.counters import Timers
from distributed.reporting.records.monitor import Episode
from distributed.reporting.records.task_report import task_means
from distributed.roles.evaluator.episodes import (
    EpisodeRunner,
    Players,
    episode_cap,
    episode_scores,
    evaluation_envs,
    recording_seed,
)
from distributed.storage.directory import RunDirectory

_OF_THE_ENV = ("env", "env_executable", "env_kwargs", "max_episode_steps")


@dataclasses.dataclass(frozen=True)
class PlayOptions:
    """When to stop, and where the pictures and the steps go.

    With several policies, `side` is the one that plays against `SelfPlay.opponent`.
    """

    episodes: float = math.inf
    seconds: float = math.inf
    render: bool = False
    video: Path | None = None
    fps: float | None = None
    record: Path | None = None
    side: str | None = None


def load_play_config(
    directory: RunDirectory,
    sources: Sources,
    greedy: bool | None,
    *,
    records: bool = False,
    side: str | None = None,
) -> Config:
    """Returns the run's config, in which the shorthands apply to the evaluation environment.

    A play that `records` demonstrations has seeds of its own, unless one is given.
    """
    if directory.config.exists():
        sources = sources.over(directory.config)
    elif not (sources.gin_files or sources.gin_bindings or any(sources.shorthands.values())):
        raise SettingsError(f"{directory.root} holds no Rollcast run, so it has no policy.")
    given = {name: value for name, value in sources.shorthands.items() if value is not None}
    others = {name: value for name, value in given.items() if name not in _OF_THE_ENV}
    config = load_config(dataclasses.replace(sources, shorthands=others))
    config = _with_env(config, {name: given[name] for name in _OF_THE_ENV if name in given})
    config.require_env()
    config.require_simulator()
    if config.agents.are_several and "opponent" in given and side is None:
        raise SettingsError(
            f"The run has several policies. Give {option('side')} the one that is to meet the "
            f"opponent: {' or '.join(config.agents.trained)}."
        )
    changes: dict[str, Any] = {} if greedy is None else {"greedy": greedy}
    if "seed" in given:
        changes["seed"] = config.run.seed
    elif records:
        changes["seed"] = recording_seed(config.evaluation)
    return config.changed("evaluation", **changes)


def _with_env(config: Config, shorthands: Mapping[str, Any]) -> Config:
    """Makes `Env` the evaluation environment, with the shorthands applied."""
    env = config.evaluation.env(config.env)
    asked = load_config(Sources((), (), shorthands)).env
    if asked.id and (asked.id != env.id or env.executable):
        # Arguments for one environment would only be refused by another.
        env = dataclasses.replace(env, id=asked.id, executable=None, kwargs={}, spaces_only=False)
    if asked.executable:
        env = dataclasses.replace(env, id=None, python=None, executable=asked.executable)
    limit = asked.max_episode_steps or env.max_episode_steps
    env = dataclasses.replace(env, kwargs=env.kwargs | asked.kwargs, max_episode_steps=limit)
    given_kwargs = config.evaluation.env_kwargs | asked.kwargs  # These win over a level.
    if (env.id, env.executable) != (config.env.id, config.env.executable):
        config = dataclasses.replace(config, curriculum=Curriculum())
    given_kwargs = given_kwargs if config.curriculum.is_used else {}
    return dataclasses.replace(config, env=env).changed(
        "evaluation", env_id=None, env_kwargs=given_kwargs, wrappers=None, max_episode_steps=None
    )


def play(
    config: Config,
    policy: Exported,
    options: PlayOptions,
    on_episode: Callable[[int, Episode], None],
) -> dict[str, Any]:
    """Returns the content of play.json."""
    envs = evaluation_envs(config, Watchdog("play"))
    episodes: list[Episode] = []
    timers = Timers()
    with contextlib.ExitStack() as stack:
        window = Window(config.env_name) if options.render else None
        if window:
            stack.callback(window.close)
        (batch,) = stack.enter_context(envs.opened(1, render=bool(window or options.video)))
        if options.record:
            check_features(config, RECORDING, spec=batch.spec)
        players = _players(config, policy, options.side, batch, envs)
        fps = options.fps or batch.render_fps or DEFAULT_FPS
        video = stack.enter_context(VideoWriter(options.video, fps)) if options.video else None
        deadline = time.monotonic() + options.seconds

        def goes_on(_: Observation) -> bool:
            if window or video:
                with timers.phase("rendering"):
                    if not _show(batch, window, video, fps):
                        return False
            return time.monotonic() < deadline

        recorder = stack.enter_context(Recorder(batch, options.record)) if options.record else None
        played = cast(EnvBatch, recorder or batch)
        cap = episode_cap(config, batch.spec, policy.about.get(LONGEST_EPISODE, 0))
        runner = EpisodeRunner(envs, played, cap, timers)
        while len(episodes) < options.episodes:
            if not (
                episode := runner.play(players, config.evaluation.seed + len(episodes), goes_on)
            ):
                break
            episodes.append(episode)
            if recorder:
                recorder.keep_episode()
            on_episode(len(episodes), episode)
        recorded = {"recorded_steps": recorder.write()} if recorder and episodes else {}
    if not episodes:
        raise RollcastError(
            "No episode was completed. Allow more --seconds, or set --max_episode_steps."
        )
    scored: dict[str, Any] = {}
    if metric := config.evaluation.metric:
        score = statistics.fmean(episode_scores(episodes, config.evaluation))
        scored = {"metric": metric, "score": score}
    return {
        formats.VERSION_KEY: formats.PLAY_REPORT.version,
        "episodes": len(episodes),
        "returns": [episode.reward for episode in episodes],
        "first_seed": config.evaluation.seed,
        "greedy": policy.is_greedy,
        "policy_env_steps": policy.about.get("env_steps"),
        **recorded,
        **scored,
        **({"elo": Record.of(episodes).lead} if isinstance(players, Match) else {}),
        **({"tasks": tasks} if (tasks := task_means(episodes)) else {}),
        "timers": dict(timers.seconds),
        "gauges": {
            name: {"min": min(each), "mean": statistics.fmean(each), "max": max(each)}
            for name, each in episode_values(episodes).items()
        },
    }


def _players(
    config: Config, policy: Exported, side: str | None, batch: EnvBatch, envs: GuardedEnvs
) -> Players:
    if isinstance(policy, ExportedTeam):
        return _lineup(config, policy, side, batch.spec, envs)
    if side is not None:
        raise SettingsError(f"{option('side')} is for a run with several policies.")
    _check_fit(policy, batch.spec)
    if not config.self_play.is_competitive:
        return policy
    check_features(config, spec=batch.spec)
    name = RANDOM if config.self_play.opponent is None else config.self_play.opponent
    greedy = config.evaluation.greedy
    return Match(policy, load_opponent(name, batch.spec, greedy=greedy, guard=envs.opponents_move))


def _lineup(
    config: Config, team: ExportedTeam, side: str | None, spec: EnvSpec, envs: GuardedEnvs
) -> Lineup:
    """Seats the run's policies, but where `Agents.fixed` or the opponent of `side` plays."""
    seats = seats_by_policy(config.agents, spec)
    for name in filter(None, [side, *config.agents.fixed]):
        if name not in seats:
            raise SettingsError(f"There is no policy {name!r}. The run's are {', '.join(seats)}.")
    for name, policy in team.policies.items():
        _check_fit(policy, SeatView.of(spec, seats[name][0]).spec)
    fixed = load_fixed(config, spec, seats, envs.opponents_move)
    lineup = Lineup.of(seats, team.policies).joined_by(fixed)
    if missing := seats.keys() - lineup.players.keys():
        raise SettingsError(f"The run has not trained {min(missing)!r}. Name it in Agents.fixed.")
    if side is None:
        return lineup._replace(reported=lineup.reported or list(seats))
    if (opponent := config.self_play.opponent) is not None:
        others = {name: own for name, own in seats.items() if name != side}
        greedy = config.evaluation.greedy
        sides = load_sides(opponent, spec, others, greedy=greedy, guard=envs.opponents_move)
        lineup = lineup.joined_by(sides)
    return lineup._replace(reported=[side])


def _check_fit(policy: ExportedPolicy, spec: EnvSpec) -> None:
    if found := policy.misfits(spec, "the policy"):
        raise SettingsError(f"The policy does not fit this environment: {'; '.join(found)}.")


def _show(batch: EnvBatch, window: Window | None, video: VideoWriter | None, fps: float) -> bool:
    """Returns False once the window has been closed."""
    picture = batch.render()
    if picture is None:
        raise SettingsError(
            "This environment cannot render pictures (render_mode='rgb_array'). "
            "Leave out --render and --video."
        )
    if video:
        video.add(picture)
    return window.show(picture, fps) if window else True
