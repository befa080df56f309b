"""Tries a run's environments before launch, and fits its settings to what was found."""

import functools
import math
from concurrent.futures import wait

from distributed.algorithms.fitting import fit
from distributed.config.errors import SettingsError, option
from distributed.config.settings.agreement import differences, space_terms
from distributed.config.settings.algorithm import HorizonSettings
from distributed.config.settings.capabilities import check_features
from distributed.config.settings.config import WARNING, Config
from distributed.config.settings.shared import RANDOM
from distributed.envs.checker import EnvReport, OnObservation, Probes, examine_env
from distributed.envs.spec.fields import EnvSpec, Observation
from distributed.envs.spec.interpretation import space_notes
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
    in_both = Probes(
        awaits_episode=bool(config.needed_metrics), set_fields=config.policy.set_fields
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
        report = report._replace(has_constant_sum=theirs.has_constant_sum)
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
    if key is None or report.episode_metrics is None:
        return
    of_agents = [f"return_{agent}" for agent in report.spec.agents]
    if key not in (*report.episode_metrics, *of_agents, *(OUTCOMES if of_agents else ())):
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
    """Returns what loads the user's opponent, and has it make moves on real observations."""
    if (name := config.self_play.opponent) is None:
        return lambda *_: None
    # Only here, so that a collector without an opponent stays small.
    from distributed.collection.players import FunctionPlayer, load_opponent

    load = functools.cache(lambda spec: load_opponent(name, spec, greedy=config.evaluation.greedy))

    def try_moves(spec: EnvSpec, observation: Observation) -> None:
        check_features(config, spec=spec)
        if not isinstance(opponent := load(spec), FunctionPlayer):
            return
        move = call_on_thread("opponent", opponent.act, observation)
        if not wait([move], config.env.step_timeout_s).done:
            raise SettingsError(f"The opponent {name} made no move in Env.step_timeout_s.")
        move.result()

    return try_moves


def fit_to_report(config: Config, report: EnvReport) -> tuple[Config, EnvSpec]:
    """Returns the config with its defaults and notes filled in, and the interpreted spaces."""
    if report.shares_state:
        config = with_own_workers(config)
    if report.has_constant_sum:
        config = config.changed("self_play", opponent=RANDOM).noting(
            "The agents' returns have a constant sum, which says nothing of their skill. Scores "
            f"are the Elo against a random player; {option('opponent')} names another."
        )
    config, spec = fit(config, report.spec, report.horizon)
    normalizes = config.algorithm.normalizes_observations
    warnings = [WARNING + each for each in report.warnings]
    for note in (*space_notes(spec, config.policy, normalizes, report.ranges), *warnings):
        config = config.noting(note)
    return config, spec
