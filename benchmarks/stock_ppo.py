"""TF-Agents' `PPOClipAgent`, with the networks and the defaults of Rollcast's own PPO."""

from typing import Any

import tensorflow as tf
from tf_agents.agents.ppo import ppo_clip_agent
from tf_agents.networks import actor_distribution_network, value_network

from benchmarks.workload import read_bindings
from distributed.algorithms.ppo.settings import PPO

WORKLOAD = read_bindings("cartpole")


def make_agent(time_step_spec: Any, action_spec: Any) -> ppo_clip_agent.PPOClipAgent:
    """Is set up for minibatches, as `PPOLearner` needs it."""
    observation, ours = time_step_spec.observation, PPO()
    layers = {
        "fc_layer_params": WORKLOAD["Policy.net_arch"],
        "activation_fn": tf.keras.activations.get(WORKLOAD["Policy.activation_fn"]),
    }
    return ppo_clip_agent.PPOClipAgent(
        time_step_spec,
        action_spec,
        tf.keras.optimizers.Adam(WORKLOAD["PPO.learning_rate"], epsilon=1e-5),
        actor_distribution_network.ActorDistributionNetwork(observation, action_spec, **layers),
        value_network.ValueNetwork(observation, **layers),
        importance_ratio_clipping=ours.clip_range,
        lambda_value=WORKLOAD["PPO.gae_lambda"],
        discount_factor=WORKLOAD["PPO.gamma"],
        value_pred_loss_coef=ours.vf_coef,
        gradient_clipping=ours.max_grad_norm,
        use_gae=True,
        use_td_lambda_return=True,
        num_epochs=1,
        compute_value_and_advantage_in_train=False,
        update_normalizers_in_train=False,
        train_step_counter=tf.Variable(0, dtype=tf.int64),
    )
