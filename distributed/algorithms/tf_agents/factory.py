"""Gives the user's function its specs, checks the agent that it makes, and finds its variables."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents import tf_agent
from tf_agents.policies import tf_policy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step

from distributed.algorithms.tf_agents.settings import TFAgents
from distributed.config.errors import RollcastError, SettingsError
from distributed.envs.spec.fields import ACTION_MASK, Array, EnvSpec, Field
from distributed.policy.export.saved_model import as_policy_observation
from distributed.policy.networks.preprocessing import Tensors

_PROBES = 64
Choose = Callable[[time_step.TimeStep], tf.Tensor]
# Stock networks compute in float32, and a bounded spec cannot be of booleans.
_GIVEN_AS = {"float64": "float32", "float16": "float32", "bool": "int32"}


@dataclasses.dataclass(frozen=True, eq=False)
class MadeAgent:
    """The user's agent. Keras does not look inside this, so an `Actor` may hold one.

    Attributes:
        label: How messages name it.
        agent: The `TFAgent`, initialised.
        greedy: Gives the likeliest action of `agent.policy` for a batch of time steps.
        created: The variables that making the agent created, in that order.
        acting: Those that either policy reads, in an order that every process agrees on.
    """

    label: str
    agent: Any
    greedy: Choose
    created: list[tf.Variable]
    acting: list[tf.Variable]


@contextlib.contextmanager
def refusing(what: str) -> Iterator[None]:
    """Reports whatever the user's code raises as a fault of the settings."""
    try:
        yield
    except RollcastError:
        raise
    except Exception as error:
        raise SettingsError(f"{what}: {type(error).__name__}: {error}") from error


def make_stock_agent(settings: TFAgents, spec: EnvSpec) -> MadeAgent:
    assert settings.agent is not None
    label = f"TFAgents.agent ({settings.agent.path})"
    given = time_step_spec(spec), action_spec(spec.action)
    with _created_variables() as created, refusing(f"{label} failed on the specs {given}"):
        agent = settings.agent.load()(*given)
        if not isinstance(agent, tf_agent.TFAgent):
            raise SettingsError(f"{label} must return a TFAgent, not {agent!r:.200}.")
        agent.initialize()
    _check_specs(label, agent, *given)
    _check_feeding(label, agent, settings)

    with _created_variables() as later, refusing(f"The policies of {label} cannot act"):
        greedy = _greedy(agent.policy)
        _check_actions(label, lambda step: agent.collect_policy.action(step).action, spec)
        _check_actions(label, greedy, spec)
        graphs = [_traced(each, given[0]) for each in (agent.collect_policy.action, greedy)]
    read = [variable for graph in graphs for variable in graph.variables]
    # What acting itself creates, such as the state of exploration noise, is each collector's own.
    local = {id(variable) for variable in later if not variable.trainable}
    created += [variable for variable in later if variable.trainable]
    whole = map(tf.distribute.get_strategy().extended.value_container, read)
    acting = {id(variable): variable for variable in whole if id(variable) not in local}
    if not acting:
        raise SettingsError(f"The policies of {label} read no variable, so they cannot learn.")
    places = {id(variable): place for place, variable in enumerate(created)}

    def place(variable: tf.Variable) -> tuple[bool, float, str]:
        # The global step is created only by the first agent in a process.
        is_step = variable is agent.train_step_counter or "global_step" in variable.name
        return is_step, math.inf if is_step else places.get(id(variable), math.inf), variable.name

    return MadeAgent(label, agent, greedy, created, sorted(acting.values(), key=place))


@contextlib.contextmanager
def _created_variables() -> Iterator[list[tf.Variable]]:
    created: list[tf.Variable] = []

    def create(next_creator: Callable[..., tf.Variable], **arguments: Any) -> tf.Variable:
        created.append(next_creator(**arguments))
        return created[-1]

    with tf.variable_creator_scope(create):
        yield created


def _check_specs(label: str, agent: Any, step: time_step.TimeStep, action: Any) -> None:
    def outline(nest: Any) -> Any:
        if isinstance(nest, dict):
            nest = dict(sorted(nest.items()))
        return tf.nest.map_structure(lambda x: f"{x.dtype.name}{x.shape.as_list()}", nest)

    def refuse(what: str, its: Any, ours: Any) -> None:
        raise SettingsError(
            f"{label} does not fit the environment: its {what} is {its}, and the environment's is "
            f"{ours}. Make the agent from the specs that the function is given."
        )

    if outline(agent.time_step_spec.observation) != outline(step.observation):
        refuse("observation spec", agent.time_step_spec.observation, step.observation)
    its = agent.action_spec
    if not (
        isinstance(its, tensor_spec.BoundedTensorSpec)
        and (its.shape, its.dtype.is_floating) == (action.shape, action.dtype.is_floating)
        and np.all(its.minimum == action.minimum)
        and np.all(its.maximum == action.maximum)
    ):
        refuse("action spec", its, action)
    for policy in (agent.collect_policy, agent.policy):
        if tf.nest.flatten(policy.policy_state_spec):
            raise SettingsError(
                f"{label} has a recurrent policy, with the state {policy.policy_state_spec}. Stock "
                "agents train from a zero state, and sequences here begin in mid-episode. Use "
                "networks without state."
            )


def _check_feeding(label: str, agent: Any, settings: TFAgents) -> None:
    length = agent.train_sequence_length
    if settings.on_policy and length is not None:
        raise SettingsError(
            f"{label} trains on samples of exactly {length} steps, as an off-policy agent does. "
            "Bind TFAgents.on_policy = False."
        )
    if not settings.on_policy and length is None:
        raise SettingsError(
            f"{label} has no train_sequence_length, so the length of a sample from the replay is "
            "unknown. For an on-policy agent, bind TFAgents.on_policy = True."
        )
    is_preprocessed = len(tf.nest.flatten(agent.training_data_spec)) > len(
        tf.nest.flatten(agent.collect_data_spec)
    )
    if settings.on_policy and settings.batch_size and not is_preprocessed:
        raise SettingsError(
            f"TFAgents.batch_size shuffles single steps, and {label} needs whole sequences in "
            "`train`. Remove it or, for PPO, give the agent "
            "compute_value_and_advantage_in_train=False."
        )


def _check_actions(label: str, choose: Choose, spec: EnvSpec) -> None:
    """Acts on blank observations, under masks that allow one choice of each element."""
    blank = {field.name: field.blank(_PROBES) for field in spec.inputs}
    allowed: Array | None = None
    if spec.masked:
        counts = np.array(spec.action.choices)
        allowed = np.arange(_PROBES)[:, None] % counts
        np.put_along_axis(blank[ACTION_MASK], allowed + counts.cumsum() - counts, True, axis=1)
    step = time_step.restart(as_agent_observation(blank), _PROBES)
    action = np.asarray(choose(step))
    if action.shape != (_PROBES, *spec.action.shape):
        raise SettingsError(
            f"{label} gives actions of shape {action.shape[1:]}, not {spec.action.shape}."
        )
    if not np.isfinite(action).all():
        raise SettingsError(
            f"{label} gives actions that are not finite. Stock networks scale their output to the "
            "action's bounds, so those must be finite."
        )
    if allowed is not None and (action.reshape(allowed.shape) != allowed).any():
        raise SettingsError(
            f"{label} takes actions that the environment's mask forbids. The mask is the "
            f"observation's {ACTION_MASK!r}: hand it over with an "
            "observation_and_action_constraint_splitter or a MaskSplitterNetwork."
        )


def _greedy(policy: Any) -> Choose:
    has_own_action = type(policy)._action is not tf_policy.TFPolicy._action
    if has_own_action and not _samples(_traced(policy.action, policy.time_step_spec)):
        return lambda step: policy.action(step).action

    def likeliest(step: time_step.TimeStep) -> tf.Tensor:
        distribution = policy.distribution(step).action
        # The `sample` and the `mode` of a `Deterministic` do not convert to ONNX.
        is_fixed = isinstance(distribution, tfp.distributions.Deterministic)
        return distribution.loc if is_fixed else distribution.mode()

    return likeliest


def _traced(act: Callable[[time_step.TimeStep], Any], spec: time_step.TimeStep) -> Any:
    function = tf.function(lambda step: act(step), autograph=False)
    return function.get_concrete_function(tensor_spec.add_outer_dim(spec))


def _samples(traced: Any) -> bool:
    graph = traced.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    return any(word in node.op for node in nodes for word in ("Random", "Multinomial", "Truncated"))


def time_step_spec(spec: EnvSpec) -> time_step.TimeStep:
    """Returns the spec, whose observation is one tensor or else a dict of leaves by path."""
    leaves = {
        field.name: _bounded(field, _GIVEN_AS.get(field.dtype, field.dtype), *field.bounds)
        for field in spec.inputs
    }
    return time_step.time_step_spec(as_policy_observation(leaves))


def action_spec(action: Field) -> tensor_spec.BoundedTensorSpec:
    """Returns the spec, in which discrete choices count from 0, as stock networks assume."""
    if action.kind == "box":
        return _bounded(action, "float32", *action.bounds)
    return _bounded(action, "int64", np.zeros(1), np.array(action.choices) - 1)


def as_agent_observation(observation: Tensors) -> Any:
    leaves = {name: tf.convert_to_tensor(values) for name, values in observation.items()}
    return as_policy_observation(
        {name: tf.cast(x, _GIVEN_AS.get(x.dtype.name, x.dtype)) for name, x in leaves.items()}
    )


def _bounded(field: Field, dtype: str, *bounds: Array) -> tensor_spec.BoundedTensorSpec:
    with np.errstate(over="ignore"):
        low, high = (
            (bound[0] if (bound == bound[0]).all() else bound.reshape(field.shape)).astype(dtype)
            for bound in bounds
        )
    return tensor_spec.BoundedTensorSpec(field.shape, dtype, low, high)
