"""Functions for `TFAgents.agent`, as a user of TF-Agents would write them."""

import gin
import tensorflow as tf
from tf_agents.agents.ddpg import actor_network, critic_network
from tf_agents.agents.dqn import dqn_agent
from tf_agents.agents.ppo import ppo_clip_agent
from tf_agents.agents.reinforce import reinforce_agent
from tf_agents.agents.td3 import td3_agent
from tf_agents.networks import actor_distribution_network, q_network, q_rnn_network, value_network
from tf_agents.specs import tensor_spec

_LAYERS = (32,)


def _adam(rate=0.01):
    return tf.keras.optimizers.Adam(rate)


def ppo(time_step_spec, action_spec, minibatches=False):
    observation = time_step_spec.observation
    return ppo_clip_agent.PPOClipAgent(
        time_step_spec,
        action_spec,
        _adam(),
        actor_distribution_network.ActorDistributionNetwork(
            observation, action_spec, fc_layer_params=_LAYERS
        ),
        value_network.ValueNetwork(observation, fc_layer_params=_LAYERS),
        importance_ratio_clipping=0.2,
        discount_factor=0.5,
        num_epochs=1,
        compute_value_and_advantage_in_train=not minibatches,
        update_normalizers_in_train=not minibatches,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )


@gin.configurable
def dqn(time_step_spec, action_spec, masked=False, decay_steps=100, network=q_network.QNetwork):
    """Its exploration falls from 1 to 0 with the train step, which only a closure holds."""
    step, observation = tf.Variable(0, dtype=tf.int64), time_step_spec.observation
    return dqn_agent.DqnAgent(
        time_step_spec,
        action_spec,
        network(observation["observation"] if masked else observation, action_spec),
        _adam(),
        (lambda x: (x["observation"], x["action_mask"])) if masked else None,
        epsilon_greedy=lambda: 1 - tf.cast(step, tf.float32) / decay_steps,
        target_update_period=5,
        gamma=0.5,
        train_step_counter=step,
    )


def td3(time_step_spec, action_spec):
    observation = time_step_spec.observation
    return td3_agent.Td3Agent(
        time_step_spec,
        action_spec,
        actor_network.ActorNetwork(observation, action_spec, _LAYERS),
        critic_network.CriticNetwork((observation, action_spec), joint_fc_layer_params=(64, 64)),
        _adam(0.003),
        _adam(),
        exploration_noise_std=0.5,
        target_update_tau=0.1,
        gamma=0.0,
    )


def recurrent(time_step_spec, action_spec):
    def network(*specs):
        return q_rnn_network.QRnnNetwork(*specs, lstm_size=(4,))

    return dqn(time_step_spec, action_spec, network=network)


def deaf_to_masks(time_step_spec, action_spec):
    def network(*specs):
        return q_network.QNetwork(*specs, preprocessing_combiner=tf.keras.layers.Lambda(first))

    def first(leaves):
        return tf.nest.flatten(leaves)[-1]

    return dqn(time_step_spec, action_spec, network=network)


def for_other_actions(time_step_spec, action_spec):
    return dqn(time_step_spec, tensor_spec.BoundedTensorSpec((), tf.int64, 0, 1))


def for_other_observations(time_step_spec, action_spec):
    return dqn(time_step_spec._replace(observation=tf.TensorSpec([7])), action_spec)


def without_optimizer(time_step_spec, action_spec):
    observation = time_step_spec.observation
    actor = actor_distribution_network.ActorDistributionNetwork(observation, action_spec)
    value = value_network.ValueNetwork(observation)
    return ppo_clip_agent.PPOClipAgent(time_step_spec, action_spec, None, actor, value)


def no_agent(time_step_spec, action_spec):
    return "an agent"


def failing(time_step_spec, action_spec):
    raise KeyError("no such layer")


def reinforce(time_step_spec, action_spec, rate=0.05, legacy=False):
    actor = actor_distribution_network.ActorDistributionNetwork(
        time_step_spec.observation, action_spec, fc_layer_params=None
    )
    optimizers = tf.keras.optimizers.legacy if legacy else tf.keras.optimizers
    return reinforce_agent.ReinforceAgent(time_step_spec, action_spec, actor, optimizers.Adam(rate))
