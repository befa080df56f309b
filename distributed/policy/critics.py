"""Networks that estimate returns."""

from typing import Any

import tensorflow as tf
from tf_agents.networks import network

from distributed.config.settings.shared import Policy
from distributed.envs.spec.fields import EnvSpec
from distributed.policy.actor import Actor
from distributed.policy.heads import output_layer
from distributed.policy.models import Output
from distributed.policy.networks.encoders import FieldEncoder
from distributed.policy.networks.layers import Hidden, dense
from distributed.policy.networks.memory import RecurrentCore, episode_starts
from distributed.policy.networks.preprocessing import Preprocessing, Tensors
from distributed.policy.networks.sets import Rows


class ValueNetwork(network.Network):
    """From a batch of feature vectors to one number each.

    Args:
        policy: The settings of the layers.
        head: The key of `Policy.net_arch` that gives their widths: 'vf' or 'qf'.
        width: Of a feature vector.
        outputs: With several, it gives that many numbers for each instead.
    """

    def __init__(self, policy: Policy, head: str, width: int, outputs: int = 1) -> None:
        super().__init__(tf.TensorSpec([width]), name=head)
        self.hidden = Hidden(policy, head)
        self.value = dense(policy, outputs, "value")
        self(tf.zeros([1, width]))

    def call(self, features: tf.Tensor, network_state: Any = ()) -> tuple[tf.Tensor, Any]:
        values = self.value(self.hidden(features))
        return tf.squeeze(values, 1) if self.value.units == 1 else values, network_state


class PrivilegedEncoder(tf.keras.layers.Layer):
    """Encodes the fields that only critics see. Several may share one `preparation`."""

    def __init__(self, policy: Policy, preparation: Preprocessing) -> None:
        super().__init__(name="privileged", autocast=False)
        self.preparation = preparation
        self.encoder = FieldEncoder(policy, preparation.spec)

    def call(self, observation: Tensors) -> tf.Tensor:
        return self.encoder(self.preparation(observation))


def privileged_preparation(spec: EnvSpec, policy: Policy) -> Preprocessing | None:
    """Returns what prepares the fields that only critics see, if there are any."""
    own = EnvSpec(spec.privileged, spec.action)
    return Preprocessing(own, True, policy) if spec.privileged else None


def blank_record(spec: EnvSpec) -> dict[str, tf.Tensor]:
    """Returns a blank observation with the fields that only critics see."""
    return {field.name: tf.constant(field.blank(1)) for field in spec.recorded}


def joint_estimate(twins: list[tf.Tensor], pessimism: float) -> tf.Tensor:
    """Returns the twins' mean at a `pessimism` of 0, and the lower of the two at 1."""
    first, second = twins
    if pessimism == 1:
        return tf.minimum(first, second)
    return (first + second - pessimism * tf.abs(first - second)) / 2


class _TwinEstimates(tf.keras.layers.Layer):
    """Two estimates of an action's value, over one encoder.

    Args:
        actor: The policy that they judge.
        policy: The settings of the layers.
        privileged: Prepares the fields that only critics see, if they are to read them.
        remembers: Give them a recurrent core of their own.
        outputs: The numbers that a twin gives for one continuous choice.
    """

    def __init__(
        self,
        actor: Actor,
        policy: Policy,
        privileged: Preprocessing | None = None,
        remembers: bool = False,
        outputs: int = 1,
    ) -> None:
        super().__init__(name="critics")
        self._outputs_each = outputs
        self._scores_rows = actor.head.takes_rows
        self._prepare = actor.preparation.call  # A method, so that Keras does not track the layer.
        self.encoder = actor.body.make_encoder()
        self.privileged = PrivilegedEncoder(policy, privileged) if privileged else None
        self.core = RecurrentCore(policy, actor.env_spec.action) if remembers else None
        self.state_layout = self.core.state_layout if self.core else None
        self._add_twins(actor, policy, self.forward(blank_record(actor.env_spec)).features)

    def forward(self, observation: Tensors, memory: Any = (), length: int = 1) -> Output:
        """Returns the features that `values_of` takes. Its arguments are `Actor.forward`'s."""
        prepared = self._prepare(observation)
        features, rows = (
            self.encoder.with_rows(prepared)
            if self._scores_rows
            else (self.encoder(prepared), None)
        )
        if self.privileged:
            features = tf.concat([features, self.privileged(observation)], 1)
        carried = ()
        if self.core:
            memory = memory or episode_starts(observation, self.core.state_layout.size)
            remembered, carried = self.core(features, observation, memory, length)
            features = tf.concat([features, remembered], 1)
        return Output(
            features=Rows(features, rows) if self._scores_rows else features, carried=carried
        )

    def call(self, prepared: Tensors, choice: tf.Tensor) -> list[tf.Tensor]:
        """Returns both estimates, for critics that read no more than the actor's preparation."""
        return self.values_of(self.encoder(prepared), choice)


class TwinCritics(_TwinEstimates):
    """Two estimates of a continuous choice's value. Call it with prepared fields and the choice."""

    def _add_twins(self, actor: Actor, policy: Policy, features: tf.Tensor) -> None:
        width = features.shape[1] + actor.choice_spec.size
        self.twins = [ValueNetwork(policy, "qf", width, self._outputs_each) for _ in range(2)]

    def values_of(self, features: tf.Tensor, choice: tf.Tensor) -> list[tf.Tensor]:
        inputs = tf.concat([features, choice], axis=1)
        return [twin(inputs)[0] for twin in self.twins]

    def under(
        self, distribution: Any, features: tf.Tensor, noise: tf.Tensor, pessimism: float = 1
    ) -> Any:
        """Returns the `joint_estimate` for a sampled choice, and that one's log-probability."""
        choice, log_prob = distribution.sample(noise)
        return joint_estimate(self.values_of(features, choice), pessimism), log_prob


class TwinActionCritics(_TwinEstimates):
    """Twin critics for a Discrete action, with one output for each of its values."""

    def _add_twins(self, actor: Actor, policy: Policy, features: tf.Tensor) -> None:
        action = actor.env_spec.action
        self.hidden = [Hidden(policy, "qf") for _ in range(2)]
        self.values = [output_layer(policy, action, action.choices[0], "values") for _ in range(2)]
        self.of_every_action(features)

    def values_of(self, features: tf.Tensor, choice: tf.Tensor) -> list[tf.Tensor]:
        estimates = self.of_every_action(features)
        chosen = tf.one_hot(choice[:, 0], estimates[0].shape[1])
        return [tf.reduce_sum(chosen * values, 1) for values in estimates]

    def under(
        self, distribution: Any, features: tf.Tensor, noise: tf.Tensor, pessimism: float = 1
    ) -> Any:
        """Returns the expected `joint_estimate`, and the expected log-probability."""
        values = joint_estimate(self.of_every_action(features), pessimism)
        expected = tf.reduce_sum(tf.exp(distribution.log_probs[:, 0]) * values, 1)
        return expected, -distribution.entropy()

    def of_every_action(self, features: Any) -> list[tf.Tensor]:
        twins = zip(self.hidden, self.values, strict=True)
        if isinstance(features, Rows):
            context, rows = features
            return [values(Rows(hidden(context), rows)) for hidden, values in twins]
        return [values(hidden(features)) for hidden, values in twins]
