"""Exports weights as ONNX and as a TF-Agents SavedModel, and checks both."""

import functools
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.trajectories import time_step

from distributed.algorithms.actor import Actor
from distributed.algorithms.builder import Builder
from distributed.algorithms.export.tf_policy import (
    ActorPolicy,
    as_policy_observation,
    has_plain_names,
)
from distributed.algorithms.export.verify import check_agreement
from distributed.algorithms.exported import (
    ABOUT_FILE,
    GREEDY_FILE,
    METADATA_KEY,
    SAMPLING_FILE,
    SAVED_MODEL,
    BatchPolicy,
    ExportedPolicy,
)
from distributed.algorithms.inference.library_logs import quietly
from distributed.algorithms.inference.onnx_conversion import convert, weight_inputs, with_constants
from distributed.algorithms.inference.onnx_session import ACTION, NOISE
from distributed.algorithms.inference.runners import through_tensorflow
from distributed.algorithms.literal_paths import LiteralFolder
from distributed.envs.spec import Array, Observation
from distributed.run.credentials import hide_credentials
from distributed.run.storage import formats
from distributed.run.storage.atomic_folders import replace_files
from distributed.run.storage.directory import EXPORT_FILES
from distributed.run.values import json_form
from distributed.transport.weights import Vector


class Exporter:
    """Converts and traces once, and then exports any weights."""

    def __init__(self, builder: Builder) -> None:
        self.actor = builder.make_actor()
        self._template = convert(self.actor)
        bindings = builder.config.bindings()
        env = {"env": "Env.id", "env_kwargs": "Env.kwargs", "wrappers": "Env.wrappers"}
        described = json.dumps({key: json_form(bindings[name]) for key, name in env.items()})
        self._about = {
            formats.VERSION_KEY: formats.EXPORT.version,
            "algorithm": builder.config.run.algorithm,
            **json.loads(hide_credentials(described)),
            "spaces": builder.spec.to_json(),
            "noise": self.actor.head.noise,
        }

    def policy(self, weights: Vector, *, greedy: bool) -> BatchPolicy:
        """Returns the policy that an export of these weights would be."""
        if self._template is None:
            self.actor.load_flat_weights(weights)
            return _UnconvertedPolicy(self.actor, greedy)
        return ExportedPolicy(self._model(weights, greedy, {}), Path(GREEDY_FILE))

    def export(
        self,
        folder: Path,
        weights: Vector,
        facts: Mapping[str, Any],
        observations: Observation,
        live: Actor | None = None,
    ) -> None:
        """Fills `folder` only if each form acts on `observations` as `live` does.

        `facts` go into the metadata. Without `live`, an actor with these weights stands in.
        """
        files = self.checked_files(weights, facts, observations, live)
        replace_files(folder, files, EXPORT_FILES, manifest=ABOUT_FILE)

    def checked_files(
        self,
        weights: Vector,
        facts: Mapping[str, Any],
        observations: Observation,
        live: Actor | None = None,
    ) -> dict[str, bytes]:
        """Does all of `export` but the writing, and returns the files by name."""
        self.actor.load_flat_weights(weights)
        about = json.dumps({**self._about, **facts}, indent=2, allow_nan=False)
        files = {ABOUT_FILE: f"{about}\n".encode()}
        with tempfile.TemporaryDirectory() as folder, LiteralFolder(folder) as draft, quietly():
            self._saver.save(draft.path)
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                files[f"{SAVED_MODEL}/{path.relative_to(folder)}"] = path.read_bytes()
            forms: dict[str, Callable[[Observation], Array]] = {
                "The SavedModel": functools.partial(_act, tf.saved_model.load(draft.path))
            }
            if self._template:
                files[GREEDY_FILE] = self._model(weights, True, facts)
                files[SAMPLING_FILE] = self._model(weights, False, facts)
                forms[GREEDY_FILE] = ExportedPolicy(files[GREEDY_FILE], Path(GREEDY_FILE)).act
            check_agreement(self.actor if live is None else live, forms, observations)
        return files

    @functools.cached_property
    def _saver(self) -> policy_saver.PolicySaver:
        return policy_saver.PolicySaver(
            ActorPolicy(self.actor, greedy=True),
            use_nest_path_signatures=has_plain_names(self.actor.env_spec),
        )

    def _model(self, weights: Vector, greedy: bool, facts: Mapping[str, Any]) -> bytes:
        assert self._template is not None
        constants = weight_inputs(self.actor, weights)
        if greedy:
            constants[NOISE] = np.zeros((1, self.actor.head.noise.size), np.float32)
        model = with_constants(self._template, constants)
        graph = model.graph
        _keep_only(graph, ACTION)
        for each in (*graph.input, *graph.output):
            each.type.tensor_type.shape.dim[0].dim_param = "batch"
        onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps({**self._about, **facts})})
        serialized: bytes = model.SerializeToString()
        return serialized


def _keep_only(graph: onnx.GraphProto, output: str) -> None:
    """Removes the other outputs, and the nodes that only they need."""
    for each in [each for each in graph.output if each.name != output]:
        graph.output.remove(each)
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # A subgraph can use any name without listing it.
    needed = {output}
    for index, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[index]
        else:
            needed.update(node.input)
    for each in [each for each in graph.initializer if each.name not in needed]:
        graph.initializer.remove(each)


def _act(saved_model: Any, batch: Observation) -> Array:
    size = len(next(iter(batch.values())))
    observation = as_policy_observation({name: tf.constant(x) for name, x in batch.items()})
    actions: Array = saved_model.action(time_step.restart(observation, size)).action.numpy()
    return actions


class _UnconvertedPolicy:
    def __init__(self, actor: Actor, greedy: bool) -> None:
        self._act, self._noise = through_tensorflow(actor), actor.head.noise
        self._scale = np.float32(not greedy)
        self.seed(None)

    def act(self, batch: Observation) -> Array:
        noise = self._noise.draw(self._random, len(next(iter(batch.values()))))
        actions: Array = self._act(batch, noise * self._scale).action
        return actions

    def seed(self, seed: int | None) -> None:
        self._random = np.random.default_rng(seed)
