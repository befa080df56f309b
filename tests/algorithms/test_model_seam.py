"""Own models, memory, composite actions and critics' fields learn with each algorithm."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.in_process import Collector
from distributed.collection.exported import load_exported
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import GLOBAL_STATE
from distributed.policy.export.exporter import Exporter
from distributed.storage.directory import RunDirectory
from tests.support.in_process import (
    make_agent,
    make_builder,
    observations,
    played,
    trained,
    weights_of,
)

RECALL = {"env": "tests.support.q_learning:Recall", "length": 3}
GRU = "Policy.memory = 'gru'\nPolicy.memory_size = 16"
OWN_STATE = "Policy.memory = 'model'\nPolicy.memory_inputs = ['action']"
SECRET = "Policy.critic_fields = ['secret']"
QUICK = {"ppo": "PPO.sequence_length = 8", "sac": "SAC.temperature = 0.1", "dqn": ""}


def model(name, **options):
    return f"Policy.model = ('tests.support.models:{name}', {options})"


def exported(builder, agent, folder):
    """Returns the greedy export, which has been checked against the live network."""
    seen = {field.name: observations(builder)[field.name] for field in builder.spec.inputs}
    exporter = Exporter(builder.make_actor(), builder.config)
    exporter.export(RunDirectory(folder).policy, weights_of(agent), {}, seen, agent.actor)
    return load_exported(RunDirectory(folder), "final", greedy=True)


def mean_return(builder, policy):
    return np.mean([episode.reward for episode in played(builder, policy, 20)])


@pytest.mark.parametrize(
    ("bindings", "env", "least"),
    [
        (model("Featured", outputs=["mean", "log_std"]), {"action": "box"}, 9.3),
        (model("Plain"), {"mask": "info"}, 10),
        ("", {"env": "TwoBoxes"}, 9.3),
    ],
    ids=["own model and critics", "own model with masks", "Dict of Boxes"],
)
def test_sac_learns_the_cues(bindings, env, least, tmp_path):
    builder = make_builder("sac", bindings, "SAC:\n gamma = 0\n temperature = 0.01", **env)
    assert mean_return(builder, exported(builder, trained(builder, 30), tmp_path)) >= least


@pytest.mark.parametrize(
    ("algorithm", "bindings", "calls"),
    [
        ("sac", [GRU], 25),
        ("ppo", [GRU, model("Plain", fault="no_value")], 40),
        ("dqn", [GRU, model("Featured")], 40),
        ("ppo", [OWN_STATE, model("Remembering")], 40),
        pytest.param("sac", [GRU, model("Featured")], 25, marks=pytest.mark.slow),
        pytest.param("sac", [OWN_STATE, model("Remembering")], 25, marks=pytest.mark.slow),
        pytest.param("dqn", [OWN_STATE, model("Remembering")], 40, marks=pytest.mark.slow),
    ],
)
def test_a_cue_is_remembered(algorithm, bindings, calls, tmp_path):
    builder = make_builder(algorithm, QUICK[algorithm], *bindings, **RECALL)
    assert mean_return(builder, exported(builder, trained(builder, calls), tmp_path)) == 1


@pytest.mark.parametrize(
    ("algorithm", "bindings"), [("ppo", ""), ("ppo", model("Featured")), ("sac", "")]
)
def test_critics_learn_what_only_they_see_and_the_export_does_without(
    algorithm, bindings, tmp_path
):
    plain = f"{algorithm.upper()}.normalize_rewards = False"
    builder = make_builder(algorithm, SECRET, bindings, plain, env="Privileged")
    agent = trained(builder, 30)
    seen = {"cue": np.zeros(2, np.int64), "secret/bonus": np.float32([[-0.8], [0.8]])}
    if algorithm == "ppo":
        values = agent.actor_critic.evaluate(seen).value
    else:
        features = agent.critics.forward(seen).features
        values, _ = agent.critics.values_of(features, tf.zeros([2, 1], tf.int32))
    np.testing.assert_allclose(values, [0.2, 1.8], atol=0.15)
    policy = exported(builder, agent, tmp_path)
    assert [field.name for field in policy.spec.inputs] == ["cue"]
    assert [policy({"cue": cue}) for cue in (0, 1)] == [0, 1]
    assert len(played(builder, policy, 2)) == 2

    agent.save(str(tmp_path / "saved"))
    resumed = make_agent(builder, seed=1)
    resumed.restore(str(tmp_path / "saved"), everything=True)
    experience = Collector(builder).experience(weights_of(agent))
    np.testing.assert_array_equal(
        *(each.update(experience, 0).weights for each in (agent, resumed))
    )


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_several_agents_learn_with_fields_for_their_critics(algorithm):
    bindings = SECRET, "Env.agent_id = True", "Env.global_state = 'observations'", QUICK[algorithm]
    builder = make_builder(algorithm, *bindings, env="tests.support.games:Secretive")
    assert [field.name for field in builder.spec.privileged] == ["secret/bonus", GLOBAL_STATE]
    agent = trained(builder, 20)
    policy = Exporter(builder.make_actor(), builder.config).policy(weights_of(agent), greedy=True)
    assert [policy({"cue": cue}, agent="b") for cue in (0, 1)] == [0, 1]


@pytest.mark.parametrize(
    ("algorithm", "binding", "message"),
    [
        ("ppo", "Policy.critic_fields = ['secrets']", "names the field 'secrets'"),
        ("ppo", "Policy.critic_fields = ['cue', 'secret/bonus']", "nothing to see"),
        ("dqn", SECRET, "DQN does not work with Policy.critic_fields.*ppo or sac"),
        ("ppo", model("Remembering"), "Bind Policy.memory = 'model'"),
        ("ppo", f"{OWN_STATE}\n{model('Featured')}", "needs a `state_size`"),
        ("sac", "SAC.burn_in = 2", "SAC.burn_in needs Policy.memory"),
    ],
)
def test_what_cannot_work_is_refused(algorithm, binding, message):
    with pytest.raises(SettingsError, match=message):
        make_builder(algorithm, binding, env="Privileged").make_actor()
