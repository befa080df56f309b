"""PPO with a loss, a metric and rewards of its own (docs/guides/adding-an-algorithm.md).

cd examples/ppo_variant
rollcast train --gin_files=pendulum_ppo.gin --algorithm=smooth_ppo:SmoothPPO
"""

import numpy as np
import tensorflow as tf

from distributed.extend import Output, PPOAgent, PPOBuilder, PPOMinibatch, Transitions


class SmoothAgent(PPOAgent):
    def extra_losses(self, steps: PPOMinibatch, output: Output) -> dict[str, tf.Tensor]:
        """Keeps the mean action within its bounds, beyond which it would only be clipped."""
        excess = tf.nn.relu(tf.abs(output.distribution.mean) - 1)
        return {"bounds": 0.01 * tf.reduce_sum(tf.square(excess), 1)}

    def extra_metrics(self, steps: PPOMinibatch, output: Output) -> dict[str, tf.Tensor]:
        return {"clipped_share": tf.reduce_any(tf.abs(steps.choice) > 1, 1)}


class SmoothPPO(PPOBuilder):
    agent_class = SmoothAgent

    def rewards(self, steps: Transitions) -> np.ndarray:
        """Charges for effort."""
        return steps.reward - 0.01 * np.square(steps.choice).sum(1)
