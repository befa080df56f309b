"""The base of every agent: a TF-Agents agent whose whole update is one graph call."""

import abc
import contextlib
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents import tf_agent

from distributed.algorithms.devices.replicas import Replicas, as_tensor
from distributed.algorithms.devices.strategy import has_serial_executor, serial_executor
from distributed.algorithms.devices.xla import vectorized_sums
from distributed.algorithms.optimizer import Optimizer
from distributed.algorithms.rollout import Rollout
from distributed.algorithms.schedules import annealing_at
from distributed.config.settings.registry import is_built_in
from distributed.config.settings.shared import Run
from distributed.experience.replay_rows import Sequences
from distributed.policy.actor import Actor
from distributed.policy.export.saved_model import ActorPolicy
from distributed.policy.library_quirks import LiteralFolder
from distributed.policy.networks.kernels import has_accelerator, tracing_with
from distributed.policy.networks.layer_losses import LayerLosses, take_metrics
from distributed.policy.networks.preprocessing import Preprocessing
from distributed.transport.items import Vector

_DEFAULTS = Run()
_log = logging.getLogger(__name__)


class WithFeedback(NamedTuple):
    """What `_update` may return instead of its scalars alone.

    Attributes:
        metrics: The scalars to log.
        feedback: Goes to the dataset. For priorities, it is each transition's error.
    """

    metrics: dict[str, tf.Tensor]
    feedback: Any


class Update(NamedTuple):
    """The actor's new weights, and the update's diagnostics by name."""

    weights: Vector
    metrics: dict[str, float]


class Agent(tf_agent.TFAgent):
    """Trains an `Actor`. It is made inside the strategy's scope.

    A subclass writes `_train`, one gradient step on one replica, and `_update`, which loops
    over it through `self.replicas`. It also fills the two dicts of what is saved.

    Args:
        actor: The policy.
        run: The `Run` settings.

    Attributes:
        networks: Weights and normalisation, which `--init_from` takes over.
        training_state: Optimisers and the like, which only `--resume` does.
        optional_state: The same, for what a resume may add to a run or leave out.
        updates_per_call: How many updates one call of `update` counts as.
        has_varying_length: The rollouts differ in their number of steps.
        suits_xla: The update can be compiled, and then runs faster on a CPU. That is all of
            `_update`, or only what it gives to `compiled` if it takes a `Rollout`.
    """

    updates_per_call = 1
    has_varying_length = False
    suits_xla = False

    def __init__(self, actor: Actor, run: Run = _DEFAULTS) -> None:
        policy = ActorPolicy(actor, greedy=True)
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy,
            ActorPolicy(actor, greedy=False),
            train_sequence_length=None,
            num_outer_dims=1,
            enable_summaries=False,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )
        self.actor = actor
        self.replicas = Replicas(tf.distribute.get_strategy())
        self.networks: dict[str, Any] = {"actor": actor}
        self.training_state: dict[str, Any] = {"calls": self.train_step_counter}
        self.optional_state: dict[str, Any] = {}
        self._strategy = tf.distribute.get_strategy()
        self._run = run
        self._graph: Any = None
        self._is_serial = has_serial_executor() and self.replicas.count == 1
        self._feedback: Callable[[], Any] = tuple
        self._position: tuple[float, float] | None = None

    @abc.abstractmethod
    def _update(self, experience: Any, progress: tf.Tensor) -> dict[str, tf.Tensor] | WithFeedback:
        """Builds the graph of one call, and returns float32 scalars to log.

        `progress` rises from 0 to 1 over the run, and a resume with another budget goes on from
        where it was. `env_steps` gives the steps so far, and `train_step_counter` counts calls.
        """

    def env_steps(self) -> tf.Tensor:
        """Returns the environment steps that have been trained on, as a float32, in `_update`."""
        return self._traced_env_steps()

    def set_position(self, env_steps: int, annealing: float) -> None:
        """Says where the run stands, if a changed budget keeps `progress` from telling."""
        self._position = env_steps, annealing

    @property
    def has_stopped_learning(self) -> bool:
        """Whether the learning rate of each of its optimisers is zero for good."""
        optimizers = self._optimizers()
        return bool(optimizers) and all(each.has_stopped for each in optimizers)

    def setters(self, section: str) -> dict[str, Callable[[float], None]]:
        """Returns what changes a setting between updates, by gin name. `section` is its own."""

        def set_rate(field: str, rate: float) -> None:
            for optimizer in self._optimizers():
                if optimizer.rate_setting == field:
                    optimizer.rate_override.set(rate)

        fields = filter(None, (each.rate_setting for each in self._optimizers()))
        return {f"{section}.{field}": functools.partial(set_rate, field) for field in fields}

    def update(self, experience: Any, progress: float) -> Update:
        """Trains on what the dataset delivered."""
        env_steps, annealing = self._position or (progress * self._run.total_timesteps, progress)
        position = tf.constant(np.array([progress, env_steps, annealing], np.float32))
        leaves = [*map(as_tensor, tf.nest.flatten(experience)), position]
        if self._graph is None:
            weights, values, feedback = self._first_update(experience, *leaves)
        else:
            # A plain call would check every argument again, which takes a tenth of a small update.
            with self._executor():
                weights, values, feedback = self._graph._call_flat(
                    leaves, self._graph.captured_inputs
                )
        metrics = dict(zip(self._names, values.numpy().tolist(), strict=True))
        metrics |= {f"model/{name}": value for name, value in self._layer_metrics().items()}
        # In a closure, or TensorFlow would wrap and track it.
        self._feedback = lambda: tf.nest.map_structure(np.asarray, feedback)
        return Update(weights.numpy(), metrics)

    def last_feedback(self) -> Any:
        """Returns the feedback of the last update, as arrays."""
        return self._feedback()

    def start_up_notes(self, progress: float) -> list[str]:
        """Returns sentences for start-up, such as the learning rate that is in effect."""
        return []

    def gradients(
        self,
        loss: Callable[..., tuple[tf.Tensor, Any]],
        variables: Sequence[tf.Variable],
        *batch: Any,
    ) -> tuple[Any, ...]:
        """Returns the gradients of a loss, its value, and whatever else it returns.

        Args:
            loss: Returns a scalar, and anything else. The regularisers and `add_loss` of the
                `networks` that it trains are added.
            variables: What it trains.
            *batch: Its arguments.
        """
        networks = tf.nest.flatten(self.networks) if self.actor.counts_layer_losses else ()
        layer_losses = LayerLosses(networks, variables, self.replicas.count)

        def differentiate(*batch: Any) -> tuple[Any, ...]:
            with tf.GradientTape() as tape:
                value, extra = layer_losses.added_to(loss, *batch)
            gradients = tape.gradient(value, variables, unconnected_gradients="zero")
            return tf.nest.map_structure(tf.convert_to_tensor, gradients), value, extra

        if self._run.xla and not self._compiles_update:
            differentiate = tf.function(differentiate, jit_compile=True, autograph=False)
        return differentiate(*batch)

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns a part of `_update` whose shapes never change, under XLA if that suits it."""
        if not self._compiles_update:
            return function
        compiled: Callable[..., Any] = tf.function(function, jit_compile=True, autograph=False)
        return compiled

    def save(self, prefix: str) -> None:
        write_checkpoint({**self.saved_parts(everything=True), **self.optional_state}, prefix)

    def restore(self, prefix: str, *, everything: bool) -> None:
        optional = self.optional_state if everything else {}
        read_checkpoint(self.saved_parts(everything=everything), optional, prefix)

    def saved_parts(self, *, everything: bool) -> dict[str, Any]:
        """Returns the `networks` and, for `everything`, the `training_state`, by checkpoint key."""
        return {"networks": self.networks} | (
            {"training": self.training_state} if everything else {}
        )

    @property
    def _compiles_update(self) -> bool:
        if self._run.xla is False or not self.suits_xla:
            return False
        return self.replicas.count == 1 and not has_accelerator()

    def _executor(self) -> contextlib.AbstractContextManager[None]:
        return serial_executor() if self._is_serial else contextlib.nullcontext()

    def _optimizers(self) -> list[Optimizer]:
        return [x for x in tf.nest.flatten(self.training_state) if isinstance(x, Optimizer)]

    def _preparations(self) -> list[Preprocessing]:
        """Returns the layers whose statistics follow the observations."""
        return [self.actor.preparation]

    def _initialize_image_statistics(self, experience: Any) -> None:
        """Has the first update train on normalised images, whichever the algorithm."""
        steps = experience.steps if isinstance(experience, Sequences) else experience
        if isinstance(observation := getattr(steps, "observation", None), Mapping):
            for preparation in self._preparations():
                preparation.initialize(observation)

    def _first_update(self, experience: Any, *leaves: tf.Tensor) -> Any:
        """Traces the update and runs it, in a slower way if the user's code needs that."""
        with self._executor():
            self._graph = self._traced(experience)
        # Listed once, since that walks every layer.
        self._layer_metrics = functools.partial(take_metrics, self.actor.metrics)
        before = [(variable, variable.read_value()) for variable in self._graph.variables]
        try:
            with vectorized_sums(), self._executor():
                return self._graph(*leaves)
        except tf.errors.FailedPreconditionError as error:
            if not self._is_serial:
                raise
            # As for a `tf.function` with a loop or a branch, which was traced elsewhere.
            _log.info("The update needs TensorFlow's scheduler: %.300s", error)
            self._is_serial = False
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            if is_built_in(self._run.algorithm) or not self._compiles_update:
                raise
            _log.warning("The update runs without XLA, which cannot compile it: %.300s", error)
            self.suits_xla = False
        for variable, value in before:
            variable.assign(value)
        return self._first_update(experience, *leaves)

    def _traced(self, experience: Any) -> Any:
        def call(*leaves: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, Any]:
            progress, env_steps, annealing = tf.unstack(leaves[-1])
            self._traced_env_steps: Callable[[], tf.Tensor] = lambda: env_steps
            tensors = tf.nest.pack_sequence_as(experience, leaves[:-1])
            self._initialize_image_statistics(tensors)
            with annealing_at(annealing):
                result = self._update(tensors, progress)
            metrics, feedback = result if isinstance(result, WithFeedback) else (result, ())
            self.train_step_counter.assign_add(1)
            self._names = list(metrics)
            return self.actor.flat_weights(), tf.stack(list(metrics.values())), feedback

        leading = [None] * self.has_varying_length
        specs = tf.nest.map_structure(lambda array: _spec_of(array, *leading), experience)
        compiles = self._compiles_update
        if isinstance(experience, Rollout):
            compiles = False  # XLA would compile again for each length of its table.
            varying = {name: _spec_of(rows, None) for name, rows in experience.observation.items()}
            specs = specs._replace(observation=varying)
        with self._strategy.scope(), tracing_with(self._run.mixed_precision):
            function = tf.function(call, autograph=False, jit_compile=compiles or None)
            return function.get_concrete_function(*tf.nest.flatten(specs), tf.TensorSpec([3]))


def write_checkpoint(parts: Mapping[str, Any], prefix: str) -> None:
    with LiteralFolder(Path(prefix).parent) as folder:
        tf.train.Checkpoint(**parts).write(f"{folder.path}/{Path(prefix).name}")


def read_checkpoint(parts: Mapping[str, Any], optional: Mapping[str, Any], prefix: str) -> None:
    """Restores all of `parts`, and as much of `optional` as the checkpoint has."""
    # Left open: a variable that is made later, such as an optimiser's, is restored then.
    folder = LiteralFolder(Path(prefix).parent)
    path = f"{folder.path}/{Path(prefix).name}"
    tf.train.Checkpoint(**parts).read(path).expect_partial().assert_existing_objects_matched()
    if optional:
        tf.train.Checkpoint(**optional).read(path).expect_partial()


def _spec_of(array: np.ndarray[Any, Any], *leading: int | None) -> tf.TensorSpec:
    return tf.TensorSpec([*leading, *array.shape[len(leading) :]], array.dtype)
