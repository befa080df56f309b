"""How many collectors `train` chooses, for a machine and the cost of a step."""

import pytest

from distributed.api import training
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.options import Start
from distributed.config.settings.shared import Env
from distributed.envs.checker import EnvReport, StepCost, examine_env
from distributed.launchers.local.shape import with_chosen_shape
from distributed.process import memory_checks
from distributed.storage.directory import RunDirectory

GIB = 2**30
CHEAP, HEAVY = StepCost(5e-6, 5e-6), StepCost(3e-3, 3e-3)
WAITING, VECTOR = StepCost(1e-2, 1e-4), StepCost(2e-6, 2e-6, is_vector=True)


def chosen(cost, cores, *bindings, memory=64 * GIB, shares_state=False, **flags):
    before = load_config(Sources([], bindings, **flags))
    report = EnvReport(None, shares_state=shares_state, step_cost=cost)
    after = with_chosen_shape(before, report, cores, memory)
    assert (after.unroll_length, after.algorithm) == (before.unroll_length, before.algorithm)
    return after.collectors, after.envs_per_collector


@pytest.mark.parametrize(
    ("cost", "cores", "shape"),
    [
        (VECTOR, 64, (1, 16)),
        (CHEAP, 1, (1, 16)),
        (CHEAP, 64, (2, 8)),
        (StepCost(4e-5, 4e-5), 64, (4, 4)),
        (HEAVY, 2, (2, 8)),
        (HEAVY, 12, (8, 2)),
        (HEAVY, 64, (16, 1)),
        (HEAVY._replace(is_vector=True), 64, (2, 8)),
        (StepCost(3e-3, 12e-3), 16, (4, 4)),
        (WAITING, 2, (16, 1)),
        (None, 64, (2, 8)),
    ],
)
def test_ppo_shares_the_same_environments_among_the_collectors_that_pay(cost, cores, shape):
    assert chosen(cost, cores) == shape


@pytest.mark.parametrize(
    ("cost", "cores", "ratio", "collectors"),
    [
        (CHEAP, 64, 1, 1),
        (HEAVY, 2, 1, 1),
        (HEAVY, 64, 1, 3),
        (HEAVY, 64, 0.1, 8),
        (WAITING, 64, 1, 1),
    ],
)
def test_sac_gets_the_collectors_that_feed_its_learner(cost, cores, ratio, collectors):
    bindings = "Run.algorithm = 'sac'", f"SAC.updates_per_step = {ratio}"
    assert chosen(cost, cores, *bindings) == (collectors, 1)


@pytest.mark.parametrize(
    ("bindings", "given"),
    [
        (["Collection.collectors = 2"], {}),
        (["Collection.envs_per_collector = 8"], {}),
        (["Run.deterministic = True"], {}),
        (["Collection.whole_episodes = True"], {}),
        ([], {"collectors": 2}),
        ([], {"n_envs": 16}),
        ([], {"shares_state": True}),
        ([], {"memory": 3 * GIB}),
    ],
)
def test_what_the_user_or_the_machine_rules_out_is_not_chosen(bindings, given):
    assert chosen(HEAVY, 64, *bindings, **given) == (2, 8)


def test_an_update_stays_a_whole_number_of_unrolls():
    assert chosen(VECTOR, 2, "PPO.n_steps = 24", "Collection.unroll_length = 1") == (2, 8)


def test_a_shape_that_the_machine_refuses_is_not_chosen(tmp_path, monkeypatch):
    config = load_config(Sources([], [], {"env": "CartPole-v1"}))
    report = examine_env(config.env)._replace(step_cost=WAITING)
    monkeypatch.setattr(training, "usable_memory", lambda: 64 * GIB)
    given = config, report, RunDirectory(tmp_path), Start()
    assert training._with_chosen_shape(*given).config.collectors == 16
    monkeypatch.setattr(memory_checks, "usable_threads", lambda: 512)
    assert training._with_chosen_shape(*given) is None


def test_a_stored_run_keeps_its_shape(tmp_path):
    config = load_config(Sources())
    config = with_chosen_shape(config, EnvReport(None, step_cost=VECTOR), 2, 64 * GIB)
    (tmp_path / "config.gin").write_text(config.to_gin())
    assert chosen(HEAVY, 64, stored=str(tmp_path / "config.gin")) == (1, 16)


def test_the_check_tells_a_vector_form_and_an_environment_that_waits():
    assert examine_env(Env("CartPole-v1"), count=8).step_cost.is_vector
    assert not examine_env(Env("CartPole-v1", native_vector=False), count=8).step_cost.is_vector
    assert examine_env(Env("CartPole-v1", workers=1)).step_cost is None
    cost = examine_env(Env("tests.support.known_answers:Sleepy", {"delay_s": 0.1})).step_cost
    assert cost.seconds >= 0.1 > 2 * cost.cpu_seconds
