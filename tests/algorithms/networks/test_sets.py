"""A set's rows share weights, their order says nothing, and a row of zeros is absent."""

import numpy as np
import pytest

import distributed
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.policy.export.exporter import Exporter
from distributed.roles.learner.checks.env import check_envs, fit_to_report
from distributed.storage.directory import RunDirectory
from tests.support.hard_envs import Largest
from tests.support.in_process import make_builder, observations, played, trained, weights_of

LARGEST = "tests.support.hard_envs:Largest"
SETS = "Policy.set_fields = ['items']\nPolicy.set_width = 32"
LEARNING = {
    "ppo": ("PPO:\n n_steps = 512\n learning_rate = 0.003\n ent_coef = 0.02", 60),
    "sac": ("SAC:\n learning_rate = 0.003\n target_entropy_share = 0.2", 40),
    "dqn": ("DQN:\n learning_rate = 0.003\n priority_exponent = 0\n n_quantiles = 2", 40),
}


def success(builder, calls):
    weights = weights_of(trained(builder, calls))
    policy = Exporter(builder.make_actor(), builder.config).policy(weights, greedy=True)
    return np.mean([episode.reward for episode in played(builder, policy, 200)])


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", pytest.param("sac", marks=pytest.mark.slow)])
def test_the_odd_item_is_found_by_comparing_rows(algorithm):
    settings, calls = LEARNING[algorithm]
    assert success(make_builder(algorithm, SETS, settings, env=LARGEST), calls) > 0.9


def test_a_dense_network_does_not_find_it():
    settings, calls = LEARNING["ppo"]
    assert success(make_builder("ppo", settings, env=LARGEST, masked=True), calls) < 0.5


@pytest.mark.parametrize(
    "algorithm", ["sac", *(pytest.param(name, marks=pytest.mark.slow) for name in ("ppo", "dqn"))]
)
def test_with_memory_it_trains_and_exports_in_every_form(algorithm, tmp_path):
    builder = make_builder(algorithm, SETS, "Policy.memory = 'gru'", env=LARGEST)
    agent = trained(builder, 2)
    exporter = Exporter(builder.make_actor(), builder.config)
    arguments = weights_of(agent), {"env_steps": 0}, observations(builder)
    exporter.export(RunDirectory(tmp_path).policy, *arguments, agent.actor)
    assert "policy.tflite" in exporter.checked_tflite(*arguments)
    seen, _ = Largest().reset(seed=0)
    assert seen["items"][distributed.load_policy(tmp_path)(seen)].any()


def test_probabilities_follow_their_rows_and_absent_rows_change_nothing():
    builder = make_builder("ppo", SETS, env=LARGEST)
    actor = trained(builder, 3).actor
    seen = observations(builder)
    is_present = seen["items"].any(2)

    def probabilities(actor, items):
        return np.exp(actor.forward(seen | {"items": items}).distribution.log_probs[:, 0])

    usual = probabilities(actor, seen["items"])
    assert usual[is_present].std() > 0.01
    assert not usual[~is_present].any()
    order = np.random.default_rng(0).permutation(12)
    assert probabilities(actor, seen["items"][:, order]) == pytest.approx(usual[:, order], abs=1e-5)
    larger = make_builder("ppo", SETS, env=LARGEST, rows=30).make_actor()
    larger.load_flat_weights(actor.flat_weights().numpy())
    padded = np.pad(seen["items"], [(0, 0), (0, 18), (0, 0)])
    assert probabilities(larger, padded)[:, :12] == pytest.approx(usual, abs=1e-5)
    assert actor.preparation.moments[0].mean.numpy() == pytest.approx([100, 100], abs=0.5)


def launched(*bindings):
    config = load_config(Sources([], bindings, {"env": LARGEST}))
    return fit_to_report(config, check_envs(config))[0]


def test_the_check_before_launch_chooses_no_absent_row():
    assert "The action chooses a row of the set 'items'." in launched(SETS).notes


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("Policy.set_fields = ['items', 'column']", r"shape \[items, features\], and 'column' is"),
        ("Policy.set_fields = ['items', 'itmes']", "Did you mean items"),
        (f"{SETS}\nPolicy.raw_fields = ['items']", "both name 'items'"),
        (f"{SETS}\nPolicy.model = 'tests.support.models:Plain'", "for the built-in encoder"),
    ],
)
def test_what_is_no_set_is_refused(binding, message):
    with pytest.raises(SettingsError, match=message):
        launched(binding)
