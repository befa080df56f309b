"""The network that acts, and its weights as the one flat vector that travels."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from distributed.algorithms.heads import ChoiceSpec, Head, choice_spec
from distributed.algorithms.inference.onnx_session import ACTION
from distributed.algorithms.networks.encoders import Hidden, make_encoder
from distributed.algorithms.networks.layer_losses import confine_metrics_to_losses
from distributed.algorithms.networks.memory import RecurrentCore
from distributed.algorithms.networks.preprocessing import Preprocessing, Tensors
from distributed.envs.spec import ACTION_MASK, Array, EnvSpec
from distributed.run.errors import SettingsError
from distributed.run.settings import Policy
from distributed.transport.weights import Vector


class Decision(NamedTuple):
    """A batch of actions for the environment, the policy's own form of them, and how likely."""

    action: Any
    choice: Any
    log_prob: Any


class ActorStep(NamedTuple):
    """A `Decision`, the state for the next step, and further outputs to record by name."""

    action: Any
    choice: Any
    log_prob: Any
    state: Any
    extras: dict[str, Any]


def observation_specs(spec: EnvSpec, *batch: int | None) -> dict[str, tf.TensorSpec]:
    return {f.name: tf.TensorSpec([*batch, *f.shape], f.dtype) for f in spec.inputs}


class Actor(network.Network):
    """From observations to a distribution over choices. Its variables exist once it is made.

    Attributes:
        core: The recurrent layer after the encoder, with `Policy.memory`.
        state_size: The float32 numbers that `step` carries from one call to the next.
        draws_own_noise: `step` has random operations, so it runs in TensorFlow and not as ONNX.
        counts_layer_losses: As `Policy.layer_losses`.
    """

    state_size = 0
    draws_own_noise = False
    counts_layer_losses = True

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, normalize: bool) -> None:
        super().__init__(observation_specs(spec), name="actor")
        self._autocast = False
        self.env_spec = spec
        self.core: RecurrentCore | None = None
        self.preparation = Preprocessing(spec, normalize, policy)
        self._add_layers(policy)
        self.head = head
        self._check_layers(policy)
        self(self.blank_observation())
        self.counts_layer_losses = policy.layer_losses
        confine_metrics_to_losses(self)

    def call(self, observation: Tensors, network_state: Any = ()) -> tuple[Any, Any]:
        """With memory, the observations are taken for the first of their episodes."""
        features = self.encoder(self.preparation(observation))
        if self.core:
            size = tf.shape(features)[0]
            start = tf.zeros([size, self.state_size]), tf.ones([size], tf.bool)
            features, _ = self.core(features, observation, *start)
        return self.distribution(features, observation), network_state

    def distribution(self, features: tf.Tensor, observation: Tensors) -> Any:
        """Finishes `call` from the output of the encoder or the core, which a critic may share."""
        return self.head(self.hidden(features), observation.get(ACTION_MASK))

    def remember(
        self, features: tf.Tensor, observation: Tensors, state: tf.Tensor, first: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Takes the encoder's output through the core. Also returns what `next_state` takes."""
        return self.core(features, observation, state, first) if self.core else (features, state)

    def remember_sequences(
        self,
        features: tf.Tensor,
        observation: Tensors,
        state: tf.Tensor,
        first: tf.Tensor,
        restart: tf.Tensor,
        length: int,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Is `remember` for rows that are sequences of `length`, laid one after another.

        `state` and `first` are what each step was given when it was collected. That state is used
        at the start of a sequence and where `restart`. Elsewhere gradients cross from step to step.
        """
        if not self.core:
            return features, state
        return self.core.over_sequences(features, observation, state, first, restart, length)

    def next_state(self, carried: tf.Tensor, choice: tf.Tensor) -> tf.Tensor:
        return self.core.next_state(carried, choice) if self.core else carried

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        """Samples with `noise`, as `head.noise` describes it. Zeros give the greedy action."""
        distribution, _ = self.call(observation)
        choice, log_prob = distribution.sample(noise)
        return Decision(self.head.to_action(choice), choice, log_prob)

    def step(
        self, observation: Tensors, state: tf.Tensor, first: tf.Tensor, noise: tf.Tensor
    ) -> ActorStep:
        """What collectors and exports run. Override it for a state of your own or extra outputs.

        Args:
            observation: A batch of each field.
            state: [batch, state_size], from the step before.
            first: [batch], true at an episode's first step, where `state` must count as zeros.
            noise: As for `act`.
        """
        if not self.core:
            return ActorStep(*self.act(observation, noise), state, {})
        features = self.encoder(self.preparation(observation))
        features, carried = self.core(features, observation, state, first)
        choice, log_prob = self.distribution(features, observation).sample(noise)
        action, state = self.head.to_action(choice), self.next_state(carried, choice)
        return ActorStep(action, choice, log_prob, state, {})

    def exported_actions(self, step: ActorStep) -> dict[str, tf.Tensor]:
        """Returns the outputs of an export: the action, or each of its parts."""
        if not self.env_spec.action.parts:
            return {ACTION: step.action}
        return {f"{ACTION}/{path}": x for path, x in self.head.to_leaves(step.choice).items()}

    def for_export(self) -> "Actor":
        """Returns the actor that is evaluated and exported, which has the same flat weights."""
        return self

    def initial_state(self, batch_size: int) -> tuple[Array, Array]:
        """Returns `state` and `first` for the start of episodes."""
        return np.zeros((batch_size, self.state_size), np.float32), np.ones(batch_size, bool)

    @property
    def choice_spec(self) -> ChoiceSpec:
        return choice_spec(self.head, self.env_spec.action)

    def blank_observation(self) -> dict[str, tf.Tensor]:
        """Returns a batch of one: zeros, or the nearest values that the bounds allow."""
        return {
            f.name: tf.constant(np.clip(0, *f.bounds).astype(f.dtype).reshape(1, *f.shape))
            for f in self.env_spec.inputs
        }

    @property
    def acting_variables(self) -> list[tf.Variable]:
        """All that acting reads, the float32 ones first. Running statistics stay behind."""
        statistics = {each.ref() for each in self.preparation.variables}
        others = [v for v in self.variables if v.dtype != tf.float32 and v.ref() not in statistics]
        floats = [variable for variable in self.variables if variable.dtype == tf.float32]
        return floats + [variable for variable in others if variable.dtype != tf.string]

    def flat_weights(self) -> tf.Tensor:
        return tf.concat([tf.reshape(_as_floats(each), [-1]) for each in self.acting_variables], 0)

    def load_flat_weights(self, vector: Vector) -> None:
        for variable, value in zip(self.acting_variables, self.split(vector), strict=True):
            variable.assign(value)

    def split(self, vector: Vector) -> list[Array]:
        """Returns the value of each of `acting_variables`; for a float32 one, as a view."""
        variables = self.acting_variables
        sizes = [each.shape.num_elements() * _floats_per_number(each.dtype) for each in variables]
        parts = np.split(vector, np.cumsum(sizes)[:-1])
        return [_from_floats(part, each) for part, each in zip(parts, variables, strict=True)]

    def described_weights(self) -> str:
        """Names and shapes, for roles to compare."""
        return ", ".join(
            f"{variable.name.rpartition('/')[2].removesuffix(':0')}{variable.shape.as_list()}"
            for variable in self.acting_variables
        )

    def _add_layers(self, policy: Policy) -> None:
        self.encoder = make_encoder(policy, self.env_spec)
        if policy.memory:
            self.core = RecurrentCore(policy, self.env_spec.action)
            self.state_size = self.core.state_size
        self.hidden = Hidden(policy, "pi")

    def _check_layers(self, policy: Policy) -> None:
        if policy.encoder is None:
            return
        prepared = self.preparation(self.blank_observation())
        shapes = {name: values.shape.as_list()[1:] for name, values in prepared.items()}
        wanted = f"Policy.encoder ({policy.encoder.path}) must map the dict {shapes} to a vector"
        try:
            features = self.encoder(prepared)
        except Exception as error:
            raise SettingsError(f"{wanted}, but it raised: {error}") from error
        if not tf.is_tensor(features) or features.shape.rank != 2:
            found = getattr(features, "shape", type(features))
            raise SettingsError(f"{wanted}, with a batch axis before each, but it gave {found}.")


def _floats_per_number(dtype: tf.DType) -> int:
    """Wide types travel in pieces of 16 bits, each of which is an exact and finite float32."""
    return 1 if dtype == tf.float32 else max(1, dtype.size // 2)


def _as_floats(variable: tf.Variable) -> tf.Tensor:
    is_wide = _floats_per_number(variable.dtype) > 1
    return tf.cast(tf.bitcast(variable, tf.uint16) if is_wide else variable, tf.float32)


def _from_floats(part: Vector, variable: tf.Variable) -> Array:
    dtype = variable.dtype.as_numpy_dtype
    if _floats_per_number(variable.dtype) > 1:
        return part.astype(np.uint16).view(dtype).reshape(variable.shape)
    return part.astype(dtype, copy=False).reshape(variable.shape)
