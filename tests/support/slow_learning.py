"""A PPO whose updates can be made to take very long, inside TensorFlow."""

import os

import tensorflow as tf

from distributed.algorithms.ppo.builder import PPOBuilder


def _wait_inside_tensorflow(seconds):
    """Like a graph call, it lets no signal handler run, and unlike one it costs no CPU."""
    sleeping = tf.raw_ops.SleepDataset(
        input_dataset=tf.data.Dataset.range(1)._variant_tensor,
        sleep_microseconds=int(seconds * 1e6),
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    list(tf.data.experimental.from_variant(sleeping, tf.TensorSpec([], tf.int64)))


class SlowBuilder(PPOBuilder):
    """The first two updates take 3 s, and the third changes the weights and takes an hour."""

    def make_agent(self, actor):
        agent = super().make_agent(actor)
        update, delays_s = agent.update, iter([3, 3, 3600])

        def slow_update(experience, progress):
            result, delay_s = update(experience, progress), next(delays_s)
            os.write(2, f"An update of {delay_s} s has begun.\n".encode())
            _wait_inside_tensorflow(delay_s)
            return result

        agent.update = slow_update
        return agent
