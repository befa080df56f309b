"""Replay rows that also hold other goals, of which the learner picks one each time it samples."""

from typing import Any

import numpy as np

from distributed.envs.batches.batch import Relabeling
from distributed.envs.spec.fields import Array, EnvSpec
from distributed.experience.replay_rows import TransitionRows, Transitions
from distributed.experience.rewards import n_step_returns
from distributed.experience.unroll import ChoiceSpec, Unroll

_RELABELED_SHARE = 0.8


class HindsightRows(TransitionRows):
    """A row is a transition with several other goals, and its reward and discount for each.

    There is still one row for each step, so the replay's size and its limiter mean what they do
    without hindsight.

    Args:
        spec: The spaces.
        choice: The form of the policy's choices.
        settings: Of SAC or DQN.
        seed: For the picking of goals.
    """

    def __init__(self, spec: EnvSpec, choice: ChoiceSpec, settings: Any, seed: int) -> None:
        count = self._count = settings.other_goals
        self._goals = {f"goals_{index}": pair for index, pair in enumerate(spec.goal_fields)}
        columns = [
            ("goal_reward", "<f4", (count,)),
            ("goal_discount", "<f4", (count,)),
            *((key, goal.dtype, (count, *goal.shape)) for key, (goal, _) in self._goals.items()),
        ]
        length = settings.block_length
        super().__init__(spec, choice, length, settings.gamma, settings.n_step_returns, columns)
        self.signature.append(count)
        self._random = np.random.default_rng(seed)

    def rows(self, unroll: Unroll) -> Array:
        """Takes one column of whole episodes, whose extras are their `Relabeling`."""
        rows = super().rows(unroll)
        relabeling = Relabeling(*(unroll.extras[name][:, 0] for name in Relabeling._fields))
        rows["goal_reward"], rows["goal_discount"] = self._returns(unroll, relabeling)
        sources = np.arange(len(rows))[:, None] + relabeling.goal_offset
        for key, (_, achieved) in self._goals.items():
            rows[key] = unroll.observation[achieved.name][unroll.after[sources, 0]]
        return rows

    def minibatches(self, samples: Array, weights: Array) -> Transitions:
        steps = super().minibatches(samples, weights)
        relabeled = np.nonzero(self._random.random(samples.shape) < _RELABELED_SHARE)
        picked = *relabeled, self._random.integers(self._count, size=len(relabeled[0]))
        steps.reward[relabeled] = samples["goal_reward"][picked]
        steps.discount[relabeled] = samples["goal_discount"][picked]
        for key, (desired, _) in self._goals.items():
            goals = samples[key][picked]
            steps.observation[desired.name][relabeled] = goals
            steps.next_observation[desired.name][relabeled] = goals
        return steps

    def _returns(self, unroll: Unroll, relabeling: Relabeling) -> tuple[Array, Array]:
        """Returns the n-step sums and their discounts, [step, goal]. A sum stops at its goal."""
        _, _, last = n_step_returns(unroll, self._gamma, self._n_steps)  # [step, 1]
        first = np.arange(len(last))[:, None]
        ahead = np.arange(self._n_steps)
        is_summed = (first + ahead <= last)[:, None]  # [step, 1, n]
        own_rewards = unroll.reward[np.minimum(first + ahead, last), 0][:, None]
        ends = relabeling.goal_terminated & is_summed  # [step, goal, n]
        has_ended = ends.cumsum(2) > ends
        rewards = (own_rewards + relabeling.goal_reward_change) * (is_summed & ~has_ended)
        discount = self._gamma ** (last - first + 1) * ~ends.any(2)
        return rewards @ self._gamma**ahead, discount
