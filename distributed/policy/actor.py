"""The network that acts, and its weights as the one flat vector that travels."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.networks import network

from distributed.collection.exploration import Noise
from distributed.collection.inference import ActorStep
from distributed.collection.onnx_graph import ACTION_OUTPUT, WeightLayout, floats_per_number
from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import ACTION_MASK, EnvSpec, Field
from distributed.experience.replay_rows import NEXT_STATE
from distributed.experience.unroll import ChoiceSpec
from distributed.policy.heads import Categoricals, Head
from distributed.policy.models import BuiltInModel, Output, UserModel
from distributed.policy.networks.layer_losses import confine_metrics_to_losses
from distributed.policy.networks.memory import Memory, RecurrentCore, StateLayout, episode_starts
from distributed.policy.networks.preprocessing import Preprocessing, Tensors
from distributed.policy.networks.sets import is_present
from distributed.transport.items import Vector


class Decision(NamedTuple):
    """A batch of actions for the environment, the policy's own form of them, and how likely."""

    action: Any
    choice: Any
    log_prob: Any


def observation_specs(spec: EnvSpec, *batch: int | None) -> dict[str, tf.TensorSpec]:
    return {f.name: tf.TensorSpec([*batch, *f.shape], f.dtype) for f in spec.inputs}


class Actor(network.Network):
    """The policy's network: preparation, a `Model` and a `Head`. Making it makes its variables.

    Args:
        spec: The spaces.
        policy: The `Policy` settings, which choose the model.
        head: From the model's output to a distribution.
        normalize: Standardise Box observations by running statistics.

    Attributes:
        preparation: From observations to what a model takes.
        encoder: The built-in model's, like `core` and `hidden`.
        state_layout: Of the state, with `Policy.memory`.
        state_size: The float32 numbers that `step` carries from one call to the next.
        draws_own_noise: `step` has random operations, so it runs in TensorFlow and not as ONNX.
        counts_layer_losses: As `Policy.layer_losses`.
    """

    encoder: Any
    state_layout: StateLayout | None = None
    state_size = 0
    draws_own_noise = False
    counts_layer_losses = True

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, normalize: bool) -> None:
        super().__init__(observation_specs(spec), name="actor")
        self._autocast = False
        self.env_spec = spec
        self.core: RecurrentCore | None = None
        self.preparation = Preprocessing(spec, normalize, policy)
        kind = UserModel if policy.model else BuiltInModel
        self.body = kind(spec, policy, head, self.preparation(self.blank_observation()))
        for name, layer in self.body.layers.items():
            setattr(self, name, layer)
        self.head = head
        self.state_layout = self.body.state_layout
        if self.state_layout:
            self.state_size = self.state_layout.size
        self(self.blank_observation())
        self.counts_layer_losses = policy.layer_losses
        confine_metrics_to_losses(self)

    def forward(self, observation: Tensors, memory: Any = (), length: int = 1) -> Output:
        """Runs the whole network.

        Args:
            observation: A batch of each field.
            memory: With `Policy.memory`, a `Memory` for the batch. Without one, every row counts
                as the first of its episode.
            length: With a `memory`, the rows are sequences of so many steps.
        """
        if self.state_layout and not memory:
            memory = episode_starts(observation, self.state_size)
        output = self.body(self.preparation(observation), observation, memory, length)
        distribution = self.head(output.distribution, self.legal_choices(observation))
        return output._replace(distribution=distribution)

    def legal_choices(self, observation: Tensors) -> tf.Tensor | None:
        """Returns the action mask or, without one, which rows of the chosen set are present."""
        if self.env_spec.masked or not self.env_spec.action.row_of:
            return observation.get(ACTION_MASK)
        present = is_present(observation[self.env_spec.action.row_of])
        is_empty = tf.reduce_max(tf.cast(present, tf.float32), 1, keepdims=True) < 1
        return present | is_empty

    def call(self, observation: Tensors, network_state: Any = ()) -> tuple[Any, Any]:
        return self.forward(observation).distribution, network_state

    def distribution(self, features: tf.Tensor, observation: Tensors) -> Any:
        """Returns the distribution for the `features` of the built-in encoder, or of the core."""
        return self.head(self.hidden(features), self.legal_choices(observation))

    def remember_sequences(
        self,
        features: tf.Tensor,
        observation: Tensors,
        state: tf.Tensor,
        first: tf.Tensor,
        restart: tf.Tensor,
        length: int,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes the built-in encoder's `features` through the core, as `forward` would.

        Returns the core's output, and what it carries on. `Memory` has the other arguments.
        """
        if not self.core:
            return features, state
        return self.core(features, observation, Memory(state, first, restart), length)

    def next_state(self, carried: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
        """Returns the state for the step after this choice."""
        return self.state_layout.next_state(carried, choice) if self.state_layout else carried

    def decide(self, distribution: Any, observation: Tensors, noise: tf.Tensor) -> Decision:
        """Samples with `noise`, as `head.noise` describes it. Zeros give the greedy action."""
        choice, log_prob = distribution.sample(noise)
        return Decision(self.head.to_action(choice), choice, log_prob)

    def extras(
        self, distribution: Any, choice: tf.Tensor, state: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        """Returns further outputs of `step`, which the unroll records."""
        return {}

    def step(
        self, observation: Tensors, state: tf.Tensor, first: tf.Tensor, noise: tf.Tensor
    ) -> ActorStep:
        """Acts, in collectors and in exports. Override it for a state of your own.

        Args:
            observation: A batch of each field.
            state: [batch, state_size], from the step before.
            first: [batch], true at an episode's first step, where `state` must count as zeros.
            noise: As for `decide`.
        """
        output = self.forward(observation, Memory(state, first))
        decision = self.decide(output.distribution, observation, noise)
        if self.state_layout:
            state = self.next_state(output.carried, decision.choice)
        extras = self.extras(output.distribution, decision.choice, state)
        return ActorStep(*decision, state, extras)

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        """Decides on a batch of observations, each as if it started an episode."""
        return self.decide(self.forward(observation).distribution, observation, noise)

    def end_warm_up(self) -> None:
        """Ends any random play with which the actor starts, to fill a replay."""

    def exported_actions(self, step: ActorStep) -> dict[str, tf.Tensor]:
        """Returns the outputs of an export: the action, or each of its parts."""
        if not self.env_spec.action.parts:
            return {ACTION_OUTPUT: step.action}
        return {
            f"{ACTION_OUTPUT}/{path}": x for path, x in self.head.to_leaves(step.choice).items()
        }

    def for_export(self) -> "Actor":
        """Returns the actor that is evaluated and exported, which has the same flat weights."""
        return self

    @property
    def noise(self) -> Noise:
        return self.head.noise

    @property
    def choice_spec(self) -> ChoiceSpec:
        return choice_spec(self.head, self.env_spec.action)

    def blank_observation(self) -> dict[str, tf.Tensor]:
        """Returns a batch of one: zeros, or the nearest values that the bounds allow."""
        return {field.name: tf.constant(field.blank(1)) for field in self.env_spec.inputs}

    @property
    def acting_variables(self) -> list[tf.Variable]:
        """All that acting reads, the float32 ones first. Running statistics stay behind."""
        statistics = {each.ref() for each in self.preparation.variables}
        others = [v for v in self.variables if v.dtype != tf.float32 and v.ref() not in statistics]
        floats = [variable for variable in self.variables if variable.dtype == tf.float32]
        return floats + [variable for variable in others if variable.dtype != tf.string]

    @property
    def weight_layout(self) -> WeightLayout:
        return WeightLayout(tuple((tuple(v.shape), v.dtype.name) for v in self.acting_variables))

    def flat_weights(self) -> tf.Tensor:
        """Returns `acting_variables` as the one float32 vector that travels."""
        return tf.concat([tf.reshape(_as_floats(each), [-1]) for each in self.acting_variables], 0)

    def load_flat_weights(self, vector: Vector) -> None:
        values = self.weight_layout.split(vector)
        for variable, value in zip(self.acting_variables, values, strict=True):
            variable.assign(value)

    def described_weights(self) -> str:
        """Returns the variables' names and shapes, for roles to compare."""
        return ", ".join(
            f"{variable.name.rpartition('/')[2].removesuffix(':0')}{variable.shape.as_list()}"
            for variable in self.acting_variables
        )


class WarmUpActor(Actor):
    """Chooses uniformly until `end_warm_up`: among the legal choices, or from -1 to 1."""

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, normalize: bool) -> None:
        super().__init__(spec, policy, head, normalize)
        self.warming_up = tf.Variable([1.0], trainable=False, name="warming_up")

    def decide(self, distribution: Any, observation: Tensors, noise: tf.Tensor) -> Decision:
        if isinstance(distribution, Categoricals):
            log_probs = distribution.log_probs * (1 - self.warming_up)
            if (legal := self.legal_choices(observation)) is not None:
                log_probs = tf.where(legal[:, None], log_probs, distribution.log_probs)
            return super().decide(Categoricals(log_probs), observation, noise)
        choice, log_prob = distribution.sample(noise)
        uniform = tf.math.erf(noise * math.sqrt(0.5))
        choice += self.warming_up * (uniform - choice)
        return Decision(self.head.to_action(choice), choice, log_prob)

    def extras(self, distribution: Any, choice: tf.Tensor, state: tf.Tensor) -> dict[str, Any]:
        return {NEXT_STATE: state} if self.state_layout else {}

    def end_warm_up(self) -> None:
        self.warming_up.assign([0.0])


def described_weights(actors: Iterable[Actor]) -> str:
    return "; ".join(actor.described_weights() for actor in actors)


def choice_spec(head: Head, action: Field) -> ChoiceSpec:
    return getattr(head, "choice", None) or ChoiceSpec.of(action)


def _as_floats(variable: tf.Variable) -> tf.Tensor:
    is_wide = floats_per_number(variable.dtype.name) > 1
    return tf.cast(tf.bitcast(variable, tf.uint16) if is_wide else variable, tf.float32)
