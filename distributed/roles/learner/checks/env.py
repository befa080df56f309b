"""Tries a run's environments before launch, and fits its settings to what was found."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import wait
from typing import Any

import numpy as np

from distributed.algorithms.fitting import by_policy, fit
from distributed.algorithms.sides import seats_by_policy, with_policies
from distributed.config.errors import SettingsError, option
from distributed.config.settings.agreement import differences, space_terms
from distributed.config.settings.algorithm import HorizonSettings
from distributed.config.settings.capabilities import check_features
from distributed.config.settings.config import WARNING, Config
from distributed.config.settings.shared import RANDOM
from distributed.envs.checker import EnvReport, OnObservation, Probes, examine_env
from distributed.envs.spec.fields import SEAT, EnvSpec, Observation
from distributed.envs.spec.interpretation import space_notes
from distributed.envs.spec.seats import SeatView
from distributed.envs.workers.launch import instances_share_state
from distributed.experience.episodes import OUTCOMES, missing_metric
from distributed.process.threads import call_on_thread

_MOST_HORIZON_S = 3.0


def check_envs(config: Config, *, measures_horizon: bool = True) -> EnvReport:
    """Tries the environment, and the one for evaluation if that is another.

    A role that derives no setting from the horizon saves its random steps.
    """
    other = config.evaluation.env(config.env)
    plays_games = config.self_play.detect_constant_sum and not config.self_play.is_competitive
    own_configs = [config, *map(config.of_policy, config.scoped)]
    in_both = Probes(
        has_groups=config.agents.are_several,
        awaits_episode=bool(config.needed_metrics),
        set_fields=[name for own in own_configs for name in own.policy.set_fields],
    )
    probes = in_both._replace(
        on_observation=_opponent_trial(config),
        plays_games=plays_games and other == config.env,
        horizon_s=_seconds_for_horizon(config) if measures_horizon else 0,
        attributes=config.curriculum.milestones(),
        checks_goals=config.algorithm.may_relabel_goals,
    )
    user_gin = config.user_gin
    report = examine_env(config.env, probes, user_gin=user_gin, count=config.envs_per_collector)
    _require_metric(config, "Curriculum.metric", report)
    if other == config.env:
        _require_metric(config, "Evaluation.metric", report)
    else:
        probes = in_both._replace(plays_games=plays_games, attributes=[config.scored_attributes()])
        try:
            theirs = examine_env(other, probes, user_gin=user_gin, count=1)
            _require_metric(config, "Evaluation.metric", theirs)
        except SettingsError as error:
            raise SettingsError(f"In the evaluation environment: {error}") from error
        report = report._replace(
            has_constant_sum=theirs.has_constant_sum, opposed_seats=theirs.opposed_seats
        )
        check_features(config, spec=theirs.spec)
        seen, trained = (x.spec.hiding(config.policy.critic_fields) for x in (theirs, report))
        if found := differences(
            space_terms(seen.to_json()), space_terms(trained.to_json()), "training"
        ):
            raise SettingsError(f"The evaluation environment does not fit: {'; '.join(found)}.")
        report = report._replace(warnings=[*dict.fromkeys([*report.warnings, *theirs.warnings])])
    return report._replace(shares_state=needs_own_workers(config))


def _require_metric(config: Config, setting: str, report: EnvReport) -> None:
    """Refuses a metric that the setting names, if an episode has ended without it."""
    key = config.needed_metrics.get(setting)
    if key is None or report.episode_metrics is None or key in report.episode_metrics:
        return
    if seats := seats_by_policy(config.agents, report.spec):
        trained = [name for name in seats if name not in config.agents.fixed]
        is_one_sided = config.self_play.enabled
        if setting == "Evaluation.metric":
            is_one_sided = config.self_play.is_competitive or _has_rivals(config, report)
        reported = [] if is_one_sided else [f"return_{name}" for name in trained]
        if len(trained) == 1 or (is_one_sided and setting == "Evaluation.metric"):
            reported += OUTCOMES
    else:
        reported = [f"return_{agent}" for agent in report.spec.agents]
        reported += OUTCOMES if reported else ()
    if key not in reported:
        raise SettingsError(missing_metric(setting, key))


def _seconds_for_horizon(config: Config) -> float:
    settings = config.algorithm
    if not isinstance(settings, HorizonSettings) or settings.horizon or config.policy.memory:
        return 0
    # A limit would let the machine's speed decide a setting.
    return math.inf if config.run.deterministic else _MOST_HORIZON_S


def needs_own_workers(config: Config) -> bool:
    """Tells whether instances would share a process, and would disturb each other there."""
    env = config.env
    if env.spaces_only:
        return False
    if env.executable or env.workers >= config.envs_per_collector or "shared_state" in env.tolerate:
        return False
    return instances_share_state(env, config.user_gin)


def with_own_workers(config: Config) -> Config:
    """Returns the config with a worker process for each environment."""
    count = config.envs_per_collector
    return config.changed("env", workers=count).noting(
        f"Instances of {config.env_name} share state within a process, so each gets a worker "
        f"process: Env.workers = {count}."
    )


def _opponent_trial(config: Config) -> OnObservation:
    """Returns what loads the user's players, and has its functions move on real observations."""
    name = config.self_play.opponent
    if name is None and not config.agents.fixed:
        return lambda *_: None
    # Only here, so that a collector without an opponent stays small.
    from distributed.collection import players

    @functools.cache
    def load(spec: EnvSpec) -> list[tuple[Sequence[int], Any]]:
        """Returns each player with its seats."""
        named = with_policies(config, spec)
        check_features(named, spec=spec)
        greedy = config.evaluation.greedy
        if not (seats := seats_by_policy(named.agents, spec)):
            return [
                (range(len(spec.agents)), players.load_opponent(name or "", spec, greedy=greedy))
            ]
        by_side = players.load_fixed(named, spec, seats)
        if name is not None:
            trained = {side: seats[side] for side in named.agents.trained}
            by_side |= players.load_sides(name, spec, trained, greedy=greedy)
        return [(seats[side], player) for side, player in by_side.items()]

    def try_moves(spec: EnvSpec, observation: Observation) -> None:
        for seats, player in load(spec):
            is_own = np.isin(observation[SEAT], seats)
            if not (isinstance(player, players.FunctionPlayer) and is_own.any()):
                continue
            own = SeatView.of(spec, seats[0]).own(observation)
            move = call_on_thread("opponent", player.act, {n: x[is_own] for n, x in own.items()})
            if not wait([move], config.env.step_timeout_s).done:
                raise SettingsError(
                    f"The opponent {player.name} made no move in Env.step_timeout_s."
                )
            move.result()

    return try_moves


def _has_rivals(config: Config, report: EnvReport) -> bool:
    """Whether some that are trained gain at the cost of others, so that their sum says nothing."""
    if not (seats := seats_by_policy(config.agents, report.spec)):
        return report.has_constant_sum
    side_of = {
        seat: name for name in seats if name not in config.agents.fixed for seat in seats[name]
    }
    if report.has_constant_sum and not config.agents.fixed:
        return True
    pairs = ({side_of.get(seat) for seat in pair} for pair in report.opposed_seats)
    return any(len(sides - {None}) == 2 for sides in pairs)


def fit_to_report(config: Config, report: EnvReport) -> tuple[Config, EnvSpec]:
    """Returns the config with its defaults and notes filled in, and the interpreted spaces."""
    if report.shares_state:
        config = with_own_workers(config)
    if _has_rivals(config, report):
        kind = (
            "have a constant sum, which" if report.has_constant_sum else "are opposed, so their sum"
        )
        config = config.changed("self_play", opponent=RANDOM).noting(
            f"The agents' returns {kind} says nothing of their skill. Scores "
            f"are the Elo against a random player; {option('opponent')} names another."
        )
    config, spec = fit(config, report.spec, report.horizon)
    curriculum = config.curriculum
    if config.has_opposed_sides and curriculum.levels and curriculum.metric == "return":
        raise SettingsError(
            "The sum of opposed returns cannot judge a level. Give Curriculum.metric a key of the "
            "last info, or use Curriculum.fn."
        )
    notes = [
        note
        for own, its_spec in by_policy(config, spec).values()
        for note in space_notes(
            its_spec, own.policy, own.algorithm.normalizes_observations, report.ranges
        )
    ]
    for note in dict.fromkeys([*notes, *(WARNING + each for each in report.warnings)]):
        config = config.noting(note)
    return config, spec
