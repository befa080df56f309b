import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.cloning import minibatches, trainer
from distributed.algorithms.cloning.trainer import Cloner, freeze_statistics, require_cloneable
from distributed.algorithms.cloning.warm_start import after_cloning
from distributed.algorithms.in_process import Collector
from distributed.collection.inference import initial_state
from distributed.config.errors import NonFiniteError, SettingsError
from distributed.envs.batches.local import LocalBatch
from distributed.envs.batches.wrappers import for_policy
from distributed.envs.make.factory import make_env
from distributed.experience.demonstrations.store import open_demonstrations
from tests.support.demonstrations import taught
from tests.support.in_process import make_agent, make_builder, observations

QUICK = "Pretrain:\n n_epochs = 12\n batch_size = 32\n learning_rate = 0.03"
OWN = "tests.support.demonstrations"


@pytest.fixture
def clone(tmp_path):
    """Returns the actor, and its held-out score."""

    def clone(builder, arrays=None):
        arrays = arrays or taught(make_env(builder.config.env), builder.spec, 60)
        np.savez(path := tmp_path / "steps.npz", **arrays)
        tf.keras.utils.set_random_seed(0)
        actor = builder.make_actor()
        require_cloneable(actor, "")
        with open_demonstrations(path, builder.spec, tmp_path, needs_episodes=False) as data:
            cloner = Cloner(actor, data, builder.config)
            cloner.fit_statistics()
            for _ in range(cloner.epochs):
                cloner.train_epoch()
            return actor, cloner.score()

    return clone


def greedy_rewards(builder, actor, steps=12):
    batch = for_policy(LocalBatch(builder.config.env, 12), builder.spec)
    observation, (state, first) = batch.reset(range(1000, 1012)), initial_state(actor, 12)
    rewards = []
    for _ in range(steps):
        decided = actor.step(observation, state, first, tf.zeros([12, actor.noise.size]))
        batch.send(decided.action.numpy())
        step = batch.receive()
        observation, state, first = step.observation, decided.state, step.terminated.copy()
        rewards.append(step.reward.copy())
    return np.array(rewards)


@pytest.mark.parametrize(
    ("binding", "env"),
    [
        ("", {"observation": "tuple", "action": "multi_discrete", "mask": "info"}),
        ("", {"observation": "box_int", "action": "multi_binary"}),
        ("Pretrain.learning_rate = 0.003", {"observation": "dict"}),
        ("Policy.quantile_fields = ['observation']", {"action": "box"}),
        ("Policy.encoder = 'tests.support.encoders:Own'", {}),
        ("Policy.model = 'tests.support.models:Plain'", {"mask": "info"}),
    ],
)
def test_a_clone_earns_what_its_teacher_does(clone, binding, env):
    builder = make_builder("ppo", QUICK, binding, **env)
    actor, score = clone(builder)
    assert greedy_rewards(builder, actor, 3).min() > 0.98
    assert score.get("accuracy", 1) == 1
    assert score.get("rms_error", 0) < 0.02


def test_a_composite_clone_is_right_in_each_part_and_stays_uncertain_enough_to_explore(clone):
    settings = "Pretrain:\n label_smoothing = 0.3\n min_std = 0.25\n n_epochs = 20"
    builder = make_builder("ppo", QUICK, settings, env=f"{OWN}:CompositeCue")
    actor, score = clone(builder)
    assert score["accuracy"] == 1
    assert score["rms_error"] < 0.02
    seen = observations(builder)
    (discrete, continuous), _ = actor.call(seen)
    chances = np.exp(discrete.log_probs[:, 0])
    assert not chances[~seen["action_mask"]].any()
    np.testing.assert_allclose(chances.max(axis=1), 0.7 + 0.3 / 3, atol=0.02)
    np.testing.assert_allclose(np.exp(continuous.log_std), 0.25, atol=0.02)


def test_the_squashed_gaussian_of_sac_is_cloned_into(clone):
    builder = make_builder("sac", QUICK, action="box")
    actor, _ = clone(builder)
    actor.end_warm_up()
    assert greedy_rewards(builder, actor, 3).min() > 0.98


@pytest.fixture
def short_reads(monkeypatch):
    """The state must cross minibatches, graph calls and buffers."""
    monkeypatch.setattr(minibatches, "_BUFFER_BYTES", 4000)
    monkeypatch.setattr(trainer, "_MOST_MINIBATCHES_PER_CALL", 3)


def test_memory_is_carried_through_episodes_longer_than_a_sequence(clone, short_reads):
    memory = "Policy:\n memory = 'gru'\n memory_size = 16\nPretrain.sequence_length = 3"
    builder = make_builder("ppo", QUICK, memory, env=f"{OWN}:Recall")
    actor, score = clone(builder)
    assert score["accuracy"] == 1
    assert greedy_rewards(builder, actor).all()


def test_memory_takes_the_last_action_and_reward_as_it_does_in_play(clone, short_reads):
    memory = "Policy:\n memory = 'lstm'\n memory_size = 16\n memory_inputs = ['action', 'reward']"
    builder = make_builder(
        "ppo", QUICK, memory, "Pretrain.sequence_length = 4", env=f"{OWN}:Bandit"
    )
    actor, score = clone(builder)
    assert score["accuracy"] == 1
    assert greedy_rewards(builder, actor, 6)[2:].all()


def test_held_out_episodes_are_never_trained_on(clone):
    builder = make_builder("ppo", QUICK, "Pretrain.held_out = 0.5")
    episode = np.repeat([0, 1], 50)
    arrays = {"observation": np.eye(3)[episode], "action": episode}
    _, score = clone(builder, arrays | {"episode_start": np.arange(100) % 50 == 0})
    assert score["accuracy"] == 0


@pytest.mark.parametrize(
    ("edges", "share", "has_memory", "held"),
    [
        (range(0, 210, 10), 0.1, False, 20),
        ([0, 5, 10], 0.01, True, 5),
        ([0, 5, 10], 0.9, True, 5),
        ([0, 1000], 0.1, False, 100),
        ([0, 1000], 0.1, True, 0),
        ([0, 1], 0.5, False, 0),
        ([0, 5, 10], 0, False, 0),
    ],
)
def test_the_split_covers_each_row_once(edges, share, has_memory, held):
    episodes = np.c_[edges[:-1], edges[1:]]
    parts = minibatches.split(episodes, share, has_memory, np.random.default_rng(0))
    training, held_out = ([row for each in part for row in range(*each)] for part in parts)
    assert sorted(training + held_out) == list(range(edges[-1]))
    assert len(held_out) == held


@pytest.mark.parametrize("fields", [[], ["observation"]])
def test_statistics_come_from_the_data_and_then_stay(clone, fields):
    settings = f"Policy.quantile_fields = {fields}\nPretrain:\n n_epochs = 1\n held_out = 0"
    random = np.random.default_rng(0)
    seen = np.float32(random.normal([500, 0, 0], [20, 0.01, 0], (3000, 3)))
    actor, _ = clone(make_builder("ppo", settings), {"observation": seen, "action": np.ones(3000)})
    freeze_statistics(actor)
    probe = {"observation": np.vstack([seen, np.float32([[500, 0, 0.5]])])}
    before = actor.preparation(probe)["observation"].numpy()
    np.testing.assert_allclose(before[:-1, :2].mean(0), 0, atol=0.05)
    np.testing.assert_allclose(before[:-1, :2].std(0), 1, atol=0.05)
    assert abs(before[-1, 2]) < 2  # It never varied in the data.
    actor.preparation.update({"observation": seen - 1000})
    np.testing.assert_allclose(actor.preparation(probe)["observation"], before, atol=1e-6)


def test_a_loss_that_is_not_finite_ends_the_cloning(clone):
    unscaled = "Policy.normalize_layers = False", "SAC.normalize_observations = False"
    builder = make_builder("sac", QUICK, *unscaled, action="box")
    arrays = {"observation": np.full((64, 3), 3e38), "action": np.full((64, 2), 2.5)}
    builder.config = builder.config.changed("pretrain", learning_rate=10)
    with pytest.raises(NonFiniteError, match="cloning loss"):
        clone(builder, arrays)


def test_a_policy_without_a_known_distribution_is_refused():
    actor = make_builder("sac", action="box").make_actor()
    actor.head.call = lambda features, legal: features
    with pytest.raises(SettingsError, match="mine cannot be cloned into"):
        require_cloneable(actor, "mine")


def test_a_layers_own_losses_count(clone):
    actor, _ = clone(
        make_builder("ppo", QUICK, "Policy.encoder = 'tests.support.encoders:Penalised'")
    )
    assert actor.encoder.decayed.numpy() < 0.5 < actor.encoder.pulled.numpy()


@pytest.mark.parametrize("binding", ["", "DQN.n_quantiles = 4"])
def test_a_q_network_is_cloned_and_kept_by_imitation_until_its_values_are_learnt(clone, binding):
    cloned = make_builder("dqn", QUICK, binding, "Run.total_timesteps = 10000", mask="info")
    actor, score = clone(cloned)
    assert score["accuracy"] == 1
    actor.end_warm_up()
    weights = actor.flat_weights().numpy()

    def rewards_after_misleading_updates(config):
        builder = type(cloned)(config, cloned.spec)
        agent, collector = make_agent(builder), Collector(builder)
        agent.actor.load_flat_weights(weights)
        for _ in range(8):
            experience = collector.experience(weights)
            agent.update(experience._replace(reward=-experience.reward), 0)
        return greedy_rewards(builder, agent.actor, 3).mean()

    config = after_cloning(cloned.config)
    assert config.algorithm.exploration_initial_eps == config.algorithm.exploration_final_eps
    assert rewards_after_misleading_updates(config) == 1
    assert rewards_after_misleading_updates(cloned.config) < 1
