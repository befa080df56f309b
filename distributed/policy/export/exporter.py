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

from distributed.collection import onnx_graph
from distributed.collection.exported import (
    ABOUT_FILE,
    GREEDY_FILE,
    METADATA_KEY,
    SAMPLING_FILE,
    SAVED_MODEL,
    SAVED_MODEL_ONLY,
    TFLITE_FILE,
    BatchPolicy,
    ExportedPolicy,
)
from distributed.collection.inference import PolicyGraph, initial_state
from distributed.collection.players import RandomPlayer
from distributed.config import formats
from distributed.config.errors import RollcastError, SettingsError
from distributed.config.settings.config import Config
from distributed.config.settings.shared import POLICY
from distributed.config.values import json_form
from distributed.envs.spec.fields import Array, EnvSpec, Field, Observation
from distributed.policy.actor import Actor
from distributed.policy.export import saved_model
from distributed.policy.export.graphs import (
    NotConvertible,
    convert,
    names_read,
    policy_graph,
    through_tensorflow,
)
from distributed.policy.export.tflite import TFLitePolicy, to_tflite
from distributed.policy.export.verify import StatefulPolicy, check_agreement
from distributed.policy.library_quirks import LiteralFolder, quietly
from distributed.storage.atomic_folders import replace_files
from distributed.storage.own_files import EXPORT_FILES
from distributed.transport.items import Vector

# The extractor recurses once for each node on a path.
_MOST_EXTRACTED_NODES = 700
# A GPU multiplies in TensorFloat-32 and a TPU in bfloat16, beyond the check's tolerance.
_EXACT_DEVICE = "/CPU:0"


class Exporter:
    """Converts and traces an actor of its own once, and then exports any weights.

    Attributes:
        graph: What collectors act with, if the actor converts to ONNX.
        why_no_graph: Otherwise, the reason.
    """

    def __init__(self, actor: Actor, config: Config) -> None:
        self.actor = actor.for_export()
        self._loaded: Vector | None = None
        self._checked: tuple[Vector | None, dict[str, bytes]] = None, {}
        self.graph: PolicyGraph | None = None
        self.why_no_graph = ""
        model = None
        try:
            model = convert(self.actor)
            self.graph = policy_graph(actor, model if self.actor is actor else convert(actor))
        except NotConvertible as reason:
            self.why_no_graph = str(reason)
        outputs = [*onnx_graph.action_outputs(actor.env_spec.action), onnx_graph.STATE_OUTPUT]
        self._template = _with_only(model, outputs) if model else None
        bindings = config.bindings()
        env = {"env": "Env.id", "env_kwargs": "Env.kwargs", "wrappers": "Env.wrappers"}
        self._about = {
            formats.VERSION_KEY: formats.EXPORT.version,
            "algorithm": config.run.algorithm,
            **{key: json_form(bindings[name]) for key, name in env.items()},
            "spaces": actor.env_spec.to_json(),
            "noise": self.actor.noise,
            "state_size": self.actor.state_size,
        }
        if self._template is None:
            self._about[SAVED_MODEL_ONLY] = True

    @property
    def spec(self) -> EnvSpec:
        return self.actor.env_spec

    @property
    def can_sample(self) -> bool:
        return bool(self.actor.noise.size)

    @property
    def graphs(self) -> dict[str, PolicyGraph]:
        """`graph` by the policy's name, if there is one."""
        return {POLICY: self.graph} if self.graph else {}

    def random_player(self) -> BatchPolicy:
        return RandomPlayer(self.spec)

    def policy(self, weights: Vector, *, greedy: bool) -> BatchPolicy:
        """Returns the policy that an export of these weights would be."""
        if self._template is None:
            return _UnconvertedPolicy(self.actor, greedy, lambda: self._load(weights))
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
        if live is not None:
            self._checked = weights, files
        replace_files(folder, files, EXPORT_FILES, manifest=ABOUT_FILE)

    def checked_files(
        self,
        weights: Vector,
        facts: Mapping[str, Any],
        observations: Observation,
        live: Actor | None = None,
    ) -> dict[str, bytes]:
        """Does all of `export` but the writing, and returns the files by name."""
        self._load(weights)
        about = json.dumps({**self._about, **facts}, indent=2, allow_nan=False)
        files = {ABOUT_FILE: f"{about}\n".encode()}
        if self._template:
            files[GREEDY_FILE] = self._model(weights, True, facts)
            files[SAMPLING_FILE] = self._model(weights, False, facts)
        if live is None and weights is self._checked[0]:  # The final policy is also the best.
            return self._checked[1] | files
        with (
            tempfile.TemporaryDirectory() as folder,
            LiteralFolder(folder) as draft,
            quietly(),
            tf.device(_EXACT_DEVICE),
        ):
            saver = self._saver
            try:
                saver.save(draft.path)
            except tf.errors.OpError as error:
                raise RollcastError(
                    f"Cannot write the export in {folder}: {error.message}. Free some space there, "
                    "or set TMPDIR."
                ) from error
            for path in filter(Path.is_file, Path(folder).rglob("*")):
                files[f"{SAVED_MODEL}/{path.relative_to(folder)}"] = path.read_bytes()
            forms: dict[str, StatefulPolicy] = {
                "The SavedModel": _SavedModelPolicy(draft.path, self.actor.env_spec.action)
            }
            if self._template:
                forms[GREEDY_FILE] = ExportedPolicy(files[GREEDY_FILE], Path(GREEDY_FILE))
            check_agreement(self.actor if live is None else live.for_export(), forms, observations)
        return files

    def checked_tflite(
        self, weights: Vector, facts: Mapping[str, Any], observations: Observation
    ) -> dict[str, bytes]:
        """Returns the files of a checked TensorFlow Lite export, which no run writes by itself."""
        self._load(weights)
        model = to_tflite(self.actor)
        check_agreement(self.actor, {TFLITE_FILE: TFLitePolicy(model, self.actor)}, observations)
        about = {
            **self._about,
            **facts,
            "tflite_inputs": saved_model.signature_names(self.actor.env_spec),
        }
        return {TFLITE_FILE: model, ABOUT_FILE: f"{json.dumps(about, indent=2)}\n".encode()}

    def weights_of(self, folder: Path) -> Vector:
        """Reads the weights back from an export's SavedModel."""
        self._loaded = None
        try:
            with LiteralFolder(folder / SAVED_MODEL) as literal, quietly():
                stored = tf.saved_model.load(literal.path)._all_assets["_weights"]
            # The first release left out the variables that are not float32, which come last.
            for variable, value in zip(
                self.actor.acting_variables[: len(stored)], stored, strict=True
            ):
                variable.assign(value)
        except Exception as error:  # TensorFlow's errors share no other base.
            raise SettingsError(
                f"The policy in {folder} is damaged, or does not fit the run's network: {error}"
            ) from error
        return np.asarray(self.actor.flat_weights())

    def _load(self, weights: Vector) -> None:
        if weights is not self._loaded:
            self.actor.load_flat_weights(weights)
            self._loaded = weights

    @functools.cached_property
    def _saver(self) -> policy_saver.PolicySaver:
        saver = policy_saver.PolicySaver(
            saved_model.ActorPolicy(self.actor, greedy=True),
            use_nest_path_signatures=saved_model.has_plain_names(self.actor.env_spec),
        )
        if self._template is None and self.actor.noise.size:
            saved_model.add_sampling(saver, self.actor)
        return saver

    def _model(self, weights: Vector, greedy: bool, facts: Mapping[str, Any]) -> bytes:
        assert self._template is not None
        constants = self.actor.weight_layout.inputs(weights)
        if greedy:
            constants[onnx_graph.NOISE_INPUT] = np.zeros((1, self.actor.noise.size), np.float32)
        if self.actor.state_size:  # Its caller gives zeros at an episode's start instead.
            constants[onnx_graph.FIRST_INPUT] = np.zeros(1, bool)
        model = _with_constants(self._template, constants)
        graph = model.graph
        for each in (*graph.input, *graph.output):
            each.type.tensor_type.shape.dim[0].dim_param = "batch"
        onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps({**self._about, **facts})})
        serialized: bytes = model.SerializeToString()
        return serialized


def _with_constants(template: onnx.ModelProto, values: Mapping[str, Array]) -> onnx.ModelProto:
    """Returns a copy of the graph in which these inputs are constants."""
    model = onnx.ModelProto()
    model.CopyFrom(template)
    read = names_read(model.graph)
    for each in [each for each in model.graph.input if each.name in values]:
        model.graph.input.remove(each)
        if each.name in read:  # ONNX Runtime warns of any other, such as a value head's weights.
            constant = onnx.numpy_helper.from_array(values[each.name], each.name)
            model.graph.initializer.append(constant)
    return model


def _with_only(model: onnx.ModelProto, wanted: list[str]) -> onnx.ModelProto:
    """Removes the other outputs and, where ONNX's extractor can, the nodes that only they need."""
    graph = model.graph
    for each in [each for each in graph.output if each.name not in wanted]:
        graph.output.remove(each)
    # The extractor does not see the names that a subgraph takes from the outer one.
    has_subgraphs = any(each.HasField("g") for node in graph.node for each in node.attribute)
    if has_subgraphs or len(graph.node) > _MOST_EXTRACTED_NODES:
        return model
    inputs, outputs = ([each.name for each in part] for part in (graph.input, graph.output))
    extracted = onnx.utils.Extractor(model).extract_model(inputs, outputs)
    del extracted.graph.value_info[:]  # Its batch axes would contradict a constant input's.
    return extracted


class _SavedModelPolicy:
    def __init__(self, path: str, action: Field) -> None:
        self._model = tf.saved_model.load(path)
        self._action = action
        self._state: Any = None

    def act(self, batch: Observation) -> Array:
        leaves = {name: tf.constant(x) for name, x in batch.items()}
        action, self._state = saved_model.greedy_step(self._model, leaves, self._state)
        return onnx_graph.joined_actions(self._action, action)

    def reset(self) -> None:
        self._state = None


class _UnconvertedPolicy:
    """Plays through TensorFlow. Several may share the actor, so each has a `load` of its own."""

    def __init__(self, actor: Actor, greedy: bool, load: Callable[[], None]) -> None:
        self._actor = actor
        self._act = through_tensorflow(actor)
        self._load = load
        self.spec = actor.env_spec
        self._scale = np.float32(not greedy)
        self._state: Array | None = None
        self.seed(None)

    def act(self, batch: Observation) -> Array:
        size = len(next(iter(batch.values())))
        self._load()
        state, first = initial_state(self._actor, size)
        if self._state is not None and self._actor.state_size:
            state, first = self._state, ~first
        noise = self._actor.noise.draw(self._random, size) * self._scale
        step = self._act(batch, state, first, noise)
        self._state = step.state
        return np.asarray(step.action)

    def seed(self, seed: int | None) -> None:
        self._random = np.random.default_rng(seed)

    def reset(self) -> None:
        self._state = None
