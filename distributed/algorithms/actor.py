"""The network that acts, and its weights as the one flat vector that travels."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.networks import network

from distributed.algorithms.heads import ChoiceSpec, Head, choice_spec
from distributed.algorithms.networks.encoders import Hidden, make_encoder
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
        state_size: The float32 numbers that `step` carries from one call to the next.
        draws_own_noise: `step` has random operations, so it runs in TensorFlow and not as ONNX.
    """

    state_size = 0
    draws_own_noise = False

    def __init__(self, spec: EnvSpec, policy: Policy, head: Head, normalize: bool) -> None:
        super().__init__(observation_specs(spec), name="actor")
        self._autocast = False
        self.env_spec = spec
        self.preparation = Preprocessing(spec, normalize, policy)
        self.encoder = make_encoder(policy, spec)
        self.hidden = Hidden(policy, "pi")
        self.head = head
        self._check_encoder(policy)
        self(self.blank_observation())

    def call(self, observation: Tensors, network_state: Any = ()) -> tuple[Any, Any]:
        features = self.encoder(self.preparation(observation))
        return self.distribution(features, observation), network_state

    def distribution(self, features: tf.Tensor, observation: Tensors) -> Any:
        """Finishes `call` from the encoder's output, which a critic may share."""
        return self.head(self.hidden(features), observation.get(ACTION_MASK))

    def act(self, observation: Tensors, noise: tf.Tensor) -> Decision:
        """Samples with `noise`, as `head.noise` describes it. Zeros give the greedy action."""
        distribution, _ = self.call(observation)
        choice, log_prob = distribution.sample(noise)
        return Decision(self.head.to_action(choice), choice, log_prob)

    def step(
        self, observation: Tensors, state: tf.Tensor, first: tf.Tensor, noise: tf.Tensor
    ) -> ActorStep:
        """What collectors and exports run. Override it for memory or for extra outputs.

        Args:
            observation: A batch of each field.
            state: [batch, state_size], from the step before.
            first: [batch], true at an episode's first step, where `state` must count as zeros.
            noise: As for `act`.
        """
        return ActorStep(*self.act(observation, noise), state, {})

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
        specs = observation_specs(self.env_spec, 1)
        return {name: tf.zeros(each.shape, each.dtype) for name, each in specs.items()}

    @property
    def acting_variables(self) -> list[tf.Variable]:
        return [variable for variable in self.variables if variable.dtype == tf.float32]

    def flat_weights(self) -> tf.Tensor:
        return tf.concat([tf.reshape(variable, [-1]) for variable in self.acting_variables], 0)

    def load_flat_weights(self, vector: Vector) -> None:
        for variable, value in zip(self.acting_variables, self.split(vector), strict=True):
            variable.assign(value)

    def split(self, vector: Vector) -> list[Vector]:
        """Returns a view of the flat vector for each of `acting_variables`."""
        shapes = [variable.shape for variable in self.acting_variables]
        parts = np.split(vector, np.cumsum([shape.num_elements() for shape in shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def described_weights(self) -> str:
        """Names and shapes, for roles to compare."""
        return ", ".join(
            f"{variable.name.rpartition('/')[2].removesuffix(':0')}{variable.shape.as_list()}"
            for variable in self.acting_variables
        )

    def _check_encoder(self, policy: Policy) -> None:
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
