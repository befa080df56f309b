"""What would give a wrong result without an error is put right or refused."""

import contextlib

import numpy as np
import pytest

from distributed.algorithms.fitting import fit
from distributed.binaries.common.role_setup import with_instances_apart
from distributed.config.errors import EnvError, SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.shared import Env
from distributed.envs.batches.wrappers import OutOfSpaceError
from distributed.envs.checker import check_env, examine_env
from distributed.envs.opening import GuardedEnvs
from distributed.envs.workers.launch import instances_share_state
from distributed.process.deadlines import Watchdog
from tests.support.hazardous_envs import Gauge

HERE = "tests.support.hazardous_envs"
BOTH = ["gymnasium.wrappers:NormalizeObservation", "gymnasium.wrappers:NormalizeReward"]


@contextlib.contextmanager
def opened(settings, count=2):
    with GuardedEnvs(settings, "", Watchdog("test")).opened(count) as (batch,):
        batch.reset(range(count))
        yield batch


def values_seen(batch, steps):
    """Returns the numbers in the observations, and the rewards, of taking action 1."""
    observations, rewards = set(), set()
    for _ in range(steps):
        batch.send(np.ones(batch.size, np.int64))
        step = batch.receive()
        observations.update(*(leaf.ravel().tolist() for leaf in step.observation.values()))
        rewards.update(step.reward.tolist())
    return observations, rewards


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    "settings",
    [
        Env(id=f"{HERE}:Gauge", wrappers=BOTH),
        Env(id=f"{HERE}:cleanrl"),
        Env(id=f"{HERE}:cleanrl", workers=1),
        Env(id=f"{HERE}:subclassed_and_stacked"),
        Env(id=f"{HERE}:in_rows"),
        Env(id=f"{HERE}:around_a_vector"),
        Env(id=f"{HERE}:old_gym"),
    ],
    ids=lambda settings: settings.id.partition(":")[2],
)
def test_normalising_wrappers_and_their_clipping_are_switched_off(settings, count):
    with opened(settings, count) as batch:
        observations, rewards = values_seen(batch, 20)
    assert observations | {101} == {100, 101}
    assert rewards | {0} == {0, 50}
    assert batch.spec.replaced_normalizers == ("observations", "rewards")
    assert not batch.warnings


def test_the_policy_gets_the_raw_environments_space():
    assert check_env(Env(id=f"{HERE}:cleanrl")) == check_env(Env(id=f"{HERE}:Gauge"))


def test_clipping_before_a_normaliser_is_part_of_the_task():
    clip = ("gymnasium.wrappers:ClipReward", {"max_reward": 3})
    with opened(Env(id=f"{HERE}:Gauge", wrappers=[clip, *BOTH])) as batch:
        assert values_seen(batch, 20)[1] == {0, 3}


def test_a_stored_run_keeps_its_normalisers_with_a_warning():
    report = examine_env(Env(id=f"{HERE}:cleanrl", tolerate=["normalizers"]))
    assert not report.spec.replaced_normalizers
    assert report.ranges["observation"][1] < Gauge.observation_space.high / 20
    assert "scores are wrong" in report.warnings[0]


@pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn"])
def test_the_algorithm_normalises_in_their_place(algorithm):
    off = [f"{algorithm.upper()}.normalize_{each} = False" for each in ("observations", "rewards")]
    config = load_config(Sources([], off, {"algorithm": algorithm}))
    settings = fit(config, check_env(Env(id=f"{HERE}:cleanrl")))[0].algorithm
    assert settings.normalize_observations
    assert settings.normalize_rewards


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Run.algorithm = 'tf_agents'", "no TFAgents.normalize_observations"),
        ("Policy.raw_fields = ['observation']", "Policy.raw_fields"),
    ],
)
def test_settings_that_cannot_normalise_are_refused(binding, message):
    with pytest.raises(SettingsError, match=message):
        fit(load_config(Sources([], [binding])), check_env(Env(id=f"{HERE}:cleanrl")))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("squashed", "TransformObservation changes observations that have been normalised"),
        ("with_a_bonus", "Bonus changes rewards"),
        ("in_subprocesses", "return a SyncVectorEnv"),
    ],
)
def test_a_normaliser_that_cannot_be_replaced_is_refused(name, message):
    with pytest.raises(SettingsError, match=message):
        check_env(Env(id=f"{HERE}:{name}"))


@pytest.mark.parametrize(
    ("name", "shared"),
    [
        ("GloballySeeded", False),
        ("Unrepeatable", False),
        ("Counting", False),
        ("Noisy", True),
        ("GloballySeeded", True),
    ],
)
def test_shared_state_is_told_from_randomness(name, shared):
    assert instances_share_state(Env(id=f"{HERE}:{name}", kwargs={"shared": shared})) == shared


@pytest.mark.parametrize(
    ("binding", "workers"), [("Env.workers = 2", 8), ("Env.tolerate = ['shared_state']", 0)]
)
def test_a_collector_started_by_hand_keeps_instances_apart(binding, workers):
    flags = {"env": f"{HERE}:Gauge", "env_kwargs": {"shared": True}}
    assert with_instances_apart(load_config(Sources([], [binding], flags))).env.workers == workers


def test_only_a_mission_that_varies_is_refused():
    assert not examine_env(Env(id=f"{HERE}:Errand")).warnings
    with pytest.raises(SettingsError, match=r"'mission' was 'fetch key \d' and then"):
        check_env(Env(id=f"{HERE}:Errand", kwargs={"varies_from": 10}))
    check_env(Env(id=f"{HERE}:Errand", kwargs={"varies_from": 0}, tolerate=["varying_mission"]))


def test_a_mission_that_varies_only_later_is_an_error():
    settings = Env(id=f"{HERE}:Errand", kwargs={"varies_from": 50})
    with opened(settings) as batch, pytest.raises(EnvError, match="fetch key 1"):
        values_seen(batch, 100)


@pytest.mark.parametrize("ending", [None, "truncated", "terminated"])
@pytest.mark.parametrize(("name", "workers"), [("Walker", 0), ("Walker", 1), ("walkers", 0)])
def test_only_a_terminal_observation_may_leave_a_discrete_space(name, workers, ending):
    settings = Env(id=f"{HERE}:{name}", kwargs={"ending": ending}, workers=workers)
    error = pytest.raises(OutOfSpaceError, match=r"gave 9 in the field 'place'.* from 1 to 8")
    with opened(settings) as batch:
        values_seen(batch, 7)
        with contextlib.nullcontext() if ending == "terminated" else error:
            values_seen(batch, 1)
