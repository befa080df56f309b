"""TD3, an off-policy algorithm added from outside the package (docs/guides/adding-an-algorithm.md).

cd examples/td3
rollcast train --gin_files=pendulum_td3.gin
"""

import dataclasses

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from distributed import extend


@dataclasses.dataclass(frozen=True)
class TD3(extend.ReplaySettings):
    """Twin delayed deep deterministic policy gradient."""

    shaping = (*extend.ReplaySettings.shaping, "exploration_noise")

    learning_rate: float = extend.setting(1e-3, "Adam's step size.", above=0)
    tau: float = extend.setting(0.005, "How fast the target networks follow.", above=0, most=1)
    policy_delay: int = extend.setting(2, "Critic steps for each actor step.", least=1)
    exploration_noise: float = extend.setting(0.1, "The spread of collected actions.", above=0)
    target_noise: float = extend.setting(0.2, "The spread of the targets' actions.", least=0)
    target_noise_clip: float = extend.setting(0.5, "Limits that noise.", least=0)

    def fitted(self, config: extend.Config, task: extend.Task) -> extend.Config:
        if not task.bounded_box_action:
            raise extend.SettingsError("TD3 needs a Box action space with finite bounds.")
        if self.priority_exponent or self.gradient_steps % self.policy_delay:
            raise extend.SettingsError(
                "TD3 needs uniform replay, and gradient_steps that are a multiple of policy_delay."
            )
        return config.with_defaults(
            "policy", net_arch=(256, 256), activation_fn="relu", ortho_init=False
        )


@dataclasses.dataclass
class NoisyAction:
    """A deterministic choice, which is explored around with Gaussian noise."""

    mean: tf.Tensor
    spread: float

    def sample(self, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        choice = tf.clip_by_value(self.mean + self.spread * noise, -1, 1)
        return choice, tf.zeros_like(choice[:, 0])  # TD3 has no use for a log-probability.


class DeterministicHead(extend.BoxHead):
    def __init__(self, action: extend.Field, spread: float) -> None:
        super().__init__(action)
        self.mean = tf.keras.layers.Dense(action.size, "tanh", name="mean")
        self.spread = spread

    def call(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> NoisyAction:
        return NoisyAction(self.mean(features), self.spread)


class TD3Agent(extend.Agent):
    def __init__(self, actor: extend.Actor, target: extend.Actor, config: extend.Config) -> None:
        super().__init__(actor, config.run)
        self.settings: TD3 = config.algorithm
        self.updates_per_call = self.settings.gradient_steps
        self.critics, target_critics = (extend.TwinCritics(actor, config.policy) for _ in range(2))
        self.targets = {"actor": target, "critics": target_critics}
        self.update_targets(1.0)
        self.optimizers = {
            name: extend.Adam(network.trainable_variables, self.settings.learning_rate)
            for name, network in (("actor", actor), ("critics", self.critics))
        }
        self.networks.update(critics=self.critics, targets=self.targets)
        self.training_state.update(optimizers=self.optimizers)

    def _update(self, experience: extend.Transitions, progress: tf.Tensor) -> dict[str, tf.Tensor]:
        steps, delay = self.settings.gradient_steps, self.settings.policy_delay

        def cycle(done: tf.Tensor, losses: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            for step in range(delay):
                batch = tf.nest.map_structure(lambda x, i=done + step: x[i], experience)
                critic_loss = self.replicas.summed(lambda share: self.train(share).loss, batch)
            actor_loss = self.replicas.summed(self.train_actor, batch.observation)
            self.update_targets(self.settings.tau)
            return done + delay, losses + tf.stack([critic_loss, actor_loss]) * (delay / steps)

        start = (0, tf.zeros(2))
        _, losses = tf.while_loop(lambda done, _: done < steps, cycle, start, parallel_iterations=1)
        self.actor.preparation.update({name: x[0] for name, x in experience.observation.items()})
        self.actor.end_warm_up()
        return {"loss/critic": losses[0], "loss/actor": losses[1]}

    def _train(self, experience: extend.Transitions, weights: tf.Tensor | None = None) -> LossInfo:
        variables = self.critics.trainable_variables
        gradients, loss, _ = self.gradients(self._loss, variables, experience)
        self.optimizers["critics"].apply(gradients)
        return LossInfo(loss, ())

    def _loss(self, experience: extend.Transitions, **_: object) -> LossInfo:
        settings, steps, prepare = self.settings, experience, self.actor.preparation
        after, limit = prepare(steps.next_observation), settings.target_noise_clip
        noise = tf.random.normal(steps.choice.shape, stddev=settings.target_noise)
        choice = greedy_choice(self.targets["actor"], after) + tf.clip_by_value(
            noise, -limit, limit
        )
        next_value = tf.minimum(*self.targets["critics"](after, tf.clip_by_value(choice, -1, 1)))
        target = tf.stop_gradient(steps.reward + steps.discount * next_value)
        values = self.critics(prepare(steps.observation), steps.choice)
        return LossInfo(
            tf.reduce_sum(tf.square(tf.stack(values) - target)) / settings.batch_size, ()
        )

    def train_actor(self, observation: dict[str, tf.Tensor]) -> tf.Tensor:
        def loss_of(prepared: dict[str, tf.Tensor]) -> LossInfo:
            value, _ = self.critics(prepared, greedy_choice(self.actor, prepared))
            return LossInfo(-tf.reduce_sum(value) / self.settings.batch_size, ())

        prepared = self.actor.preparation(observation)
        gradients, loss, _ = self.gradients(loss_of, self.actor.trainable_variables, prepared)
        self.optimizers["actor"].apply(gradients)
        return loss

    def update_targets(self, tau: float) -> None:
        for target, source in zip(self.targets.values(), (self.actor, self.critics), strict=True):
            for old, new in zip(
                target.trainable_variables, source.trainable_variables, strict=True
            ):
                old.assign_add(tau * (new - old))


def greedy_choice(actor: extend.Actor, prepared: dict[str, tf.Tensor]) -> tf.Tensor:
    return actor.distribution(actor.encoder(prepared), {}).mean


class TD3Builder(extend.ReplayBuilder):
    settings_class = TD3

    def make_head(self) -> DeterministicHead:
        return DeterministicHead(self.spec.action, self.config.algorithm.exploration_noise)

    def make_actor(self) -> extend.WarmUpActor:
        normalize = self.config.algorithm.normalize_observations
        return extend.WarmUpActor(self.spec, self.config.policy, self.make_head(), normalize)

    def make_agent(self, actor: extend.Actor) -> TD3Agent:
        return TD3Agent(actor, self.make_actor(), self.config)
