"""Chooses how many collectors a local run has, from the cores and the cost of a step."""

import math

from distributed.algorithms.replay.settings import ReplaySettings
from distributed.config.settings.config import Config
from distributed.envs.checker import EnvReport, StepCost

# Acting and recording cost a collector about this much at each step, however few its environments.
_CALL_S = 25e-6
_MOST_CALL_SHARE = 0.25
# That of an off-policy algorithm's default networks, on one core.
_GRADIENT_STEP_S = 1e-3
_MOST_REPLAY_COLLECTORS = 8
_BYTES_PER_COLLECTOR = 2**30


def with_chosen_shape(config: Config, report: EnvReport, cores: int, memory: int) -> Config:
    """Returns the config with the collectors that suit this machine, if the user has named none.

    An on-policy run keeps its environments in all and the length of their unrolls, so that it
    learns the same on every machine.
    """
    cost = report.step_cost
    is_fixed = config.run.deterministic or report.shares_state or not config.has_open_shape
    if is_fixed or not cost:
        return config
    affordable = max(1, memory // _BYTES_PER_COLLECTOR)
    envs = config.envs_per_collector
    if config.algorithm.most_unrolls_ahead(config):
        # There, more unrolls would make a larger update. A stock agent may ask for whole episodes.
        if config.collection.whole_episodes or config.algorithm.makes_stock_agents:
            return config
        in_all = config.collectors * envs
        collectors = _on_policy_collectors(config, cost, cores, affordable)
        envs = in_all // collectors
        if config.algorithm.n_steps % (envs * config.unroll_length):
            return config
    elif isinstance(config.algorithm, ReplaySettings):
        most = min(cores - 1, affordable, _MOST_REPLAY_COLLECTORS)
        collectors = max(config.collectors, min(_to_feed_the_learner(config, cost), most))
    else:
        return config
    if collectors == config.collectors:
        return config
    return config.changed("collection", collectors=collectors, envs_per_collector=envs).noting(
        f"The collectors are chosen for {cores} core(s), and for steps of "
        f"{1000 * cost.seconds:.2g} ms."
    )


def _on_policy_collectors(config: Config, cost: StepCost, cores: int, affordable: int) -> int:
    """Halves the collectors' batches for as long as there are cores, and that is worth a call."""
    in_all = config.collectors * config.envs_per_collector

    def is_worth_a_call(collectors: int) -> bool:
        return _MOST_CALL_SHARE * cost.seconds * in_all / collectors >= _CALL_S

    if cost.is_vector:  # A call may cost the same for any number, so it is never split further.
        return config.collectors if is_worth_a_call(config.collectors) and cores > 1 else 1
    collectors = config.collectors if cores > 1 else 1
    cores_each = cost.cpu_seconds / cost.seconds
    while in_all % (more := 2 * collectors) == 0:
        if not (is_worth_a_call(more) and round(more * cores_each) <= cores and more <= affordable):
            break
        collectors = more
    return collectors


def _to_feed_the_learner(config: Config, cost: StepCost) -> int:
    """Counts only CPU time: an environment that waits may be a device, of which there is one."""
    return math.ceil(cost.cpu_seconds / (_GRADIENT_STEP_S * config.algorithm.updates_per_step))
