"""Made-up unrolls, with every mix of endings and of steps that are no transitions."""

from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

from distributed.collection.buffered import BufferedUnroller
from distributed.collection.closing import AfterSteps, WholeEpisodes
from distributed.collection.exploration import Exploration, Noise
from distributed.collection.inference import ActorStep
from distributed.collection.seated import Side, TrainedPolicy
from distributed.config.settings.shared import POLICY
from distributed.envs.batches.multiplexer import InOrder
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.experience.unroll import ChoiceSpec, Unroll
from distributed.reporting.records.counters import Timers

BOX_ACTION = Field("action", "box", (1,), "float32", (-1,), (1,))
NUMBERED = EnvSpec((Field("observation", "box", (1,), "float32", (0,), (1e6,)),), BOX_ACTION)


def unroll_of(length, width, seed=0, endings=0.0, invalid=0.0):
    """Each observation is the number of its row in the table. The last two are probabilities."""
    random, shape = np.random.default_rng(seed), (length, width)
    valid = random.random(shape) >= invalid
    ended, truly = valid & (random.random(shape) < endings), random.random(shape) < 0.5
    rows = (length + 1) * width + (ended & ~truly).sum()
    return Unroll(
        observation={"observation": np.arange(rows, dtype=np.float32)[:, None]},
        choice=random.uniform(-1, 1, (*shape, 1)).astype(np.float32),
        log_prob=np.zeros(shape, np.float32),
        reward=random.normal(size=shape).astype(np.float32) * valid,
        terminated=ended & truly,
        truncated=ended & ~truly,
        valid=valid,
    )


def row_after(unroll, t, env):
    """The row of what followed a step, worked out from the documented layout."""
    length, width = unroll.reward.shape
    if not unroll.truncated[t, env]:
        return (t + 1) * width + env
    return (length + 1) * width + unroll.truncated.flat[: t * width + env].sum()


def unrolls(length=st.integers(1, 20), width=st.integers(1, 3)):  # noqa: B008
    chances = st.sampled_from([0.0, 0.1, 0.5, 1.0])
    return st.builds(unroll_of, length, width, st.integers(0, 2**32), chances, chances)


class RandomOrder(InOrder):
    """Batch i is ready once in i + 1 times."""

    def __init__(self, batches, seed):
        super().__init__(batches)
        self._random = np.random.default_rng(seed)

    def ready(self):
        done = [i for i in self._random.permutation(list(self._pending)) if self._is_ready(i)]
        return [(index, self._pending.pop(index)()) for index in done]

    def _is_ready(self, index):
        return self._random.integers(index + 1) == 0


def scripted_policy(spec, closing):
    """It takes the last legal action, and counts its steps."""

    def act(observation, state, first, noise):
        masks = observation.get("action_mask", np.ones((len(state), 2)))
        choice = masks.shape[1] - 1 - masks[:, ::-1].argmax(1, keepdims=True)
        return ActorStep(choice[:, 0], choice, noise[:, 0], state * ~first[:, None] + 1, {})

    noise = Noise("normal", 1)
    actor = SimpleNamespace(
        env_spec=spec, choice_spec=ChoiceSpec(1, "int32"), state_size=1, noise=noise
    )
    return TrainedPolicy(actor, lambda size: act, Exploration(noise), closing)


def scripted_unroller(multiplexer, length, whole_episodes=False, rewrite=None):
    spec, envs = multiplexer.batches[0].spec, sum(batch.size for batch in multiplexer.batches)
    closing = AfterSteps(length, envs)
    if whole_episodes:
        closing = WholeEpisodes(length * envs, spec, rewrite)
    return unroller_of(multiplexer, scripted_policy(spec, closing))


def unroller_of(multiplexer, policy):
    side = Side(policy, multiplexer.batches[0].spec)
    return BufferedUnroller(multiplexer, {POLICY: side}, Timers())
