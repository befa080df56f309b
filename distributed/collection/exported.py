"""Loads and runs an exported policy, with no TensorFlow unless it has only a SavedModel."""

import contextlib
import json
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np

from distributed.collection import onnx_graph
from distributed.collection.exploration import Noise
from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.config.settings.agreement import differences, space_terms
from distributed.config.user_code import import_object
from distributed.envs.spec import fields
from distributed.envs.spec.actions import as_env_action
from distributed.envs.spec.observations import leaves_of, mask_in, mask_of
from distributed.process.startup import prepare_tensorflow
from distributed.storage.atomic_files import read_json, read_json_if_any
from distributed.storage.atomic_folders import whole_folder
from distributed.storage.directory import RunDirectory

GREEDY_FILE = "policy.onnx"
SAMPLING_FILE = "sampling.onnx"
TFLITE_FILE = "policy.tflite"
ABOUT_FILE = "policy.json"
SAVED_MODEL = "saved_model"
METADATA_KEY = "rollcast"
SAVED_MODEL_ONLY = "saved_model_only"
"""A key of policy.json, present if the network did not convert to ONNX."""
GREEDY = "greedy"
"""A key of policy.json: whether the policy was scored greedily, and so is to act greedily."""
LONGEST_EPISODE = "longest_episode"
"""A key of policy.json, present if training episodes were so long that they raised the cap."""
AGENTS_BY_POLICY = "agents_by_policy"
"""A key of policy.json, present if it stands for the policies in the folders beside it."""
FACTS_BY_POLICY = "policies"
"""A key of that policy.json, present if each of them was scored and chosen on its own."""
_SAVED_MODEL_FILES = ("saved_model.pb", "variables/variables.index")
_SAVED_MODEL_POLICY = "distributed.policy.export.saved_model:SavedModelPolicy"

Which = Literal["best", "final"]


class BatchPolicy(Protocol):
    """What plays an episode: an export, a random player or a user's function."""

    spec: fields.EnvSpec

    def act(self, batch: fields.Observation) -> fields.Array: ...

    def seed(self, seed: int | None) -> None: ...

    def reset(self) -> None: ...


class ExportedPolicy:
    """A callable from one observation, as the wrapped environment gives it, to one action.

    Attributes:
        spec: The spaces that it expects.
        about: Its ONNX metadata: the environment, wrappers, spaces and training steps.
        is_greedy: Whether it takes the likeliest action rather than a sample.
    """

    _state: list[Any]
    _state_by_agent: dict[Any, list[Any]]

    def __init__(self, model: bytes, source: Path, seed: int | None = None) -> None:
        try:
            self._session = onnx_graph.open_session(model)
            self.about = json.loads(self._session.get_modelmeta().custom_metadata_map[METADATA_KEY])
        except Exception as error:  # ONNX Runtime's errors share no other base.
            raise damaged(source, error) from error
        formats.EXPORT.version_of(self.about, source)
        self.onnx_model = model
        self.spec = fields.EnvSpec.from_json(self.about["spaces"])
        inputs = [each.name for each in self._session.get_inputs()]
        names = onnx_graph.graph_inputs({f.name: f.name for f in self.spec.inputs})
        self._field_by_input = {name: names[name] for name in inputs if name in names}
        self._noise = Noise(*self.about["noise"]) if onnx_graph.NOISE_INPUT in inputs else None
        self._state_size: int = self.about.get("state_size", 0)
        self._outputs = onnx_graph.action_outputs(self.spec.action) + [
            onnx_graph.STATE_OUTPUT
        ] * bool(self._state_size)
        self.reset()
        self.seed(seed)

    @property
    def is_greedy(self) -> bool:
        return self._noise is None

    def __call__(
        self,
        observation: Any,
        action_mask: Any = None,
        reward: float | None = None,
        agent: Any = None,
    ) -> Any:
        """Returns the action.

        Args:
            observation: One, as the wrapped environment gives it.
            action_mask: Needed if it trained with masks, unless the observation has one.
            reward: The last one, if its memory takes that. An episode's first step has none.
            agent: Needed with `Env.agent_id`. Each agent that is named has a memory of its own.
        """
        if agent is None:
            return self._action(observation, action_mask, reward, agent)
        shared = self._state
        self._state = self._state_by_agent.get(agent, [])
        try:
            return self._action(observation, action_mask, reward, agent)
        finally:
            self._state_by_agent[agent] = self._state
            self._state = shared

    def _action(self, observation: Any, action_mask: Any, reward: float | None, agent: Any) -> Any:
        leaves = leaves_of(self.spec.own_observation, observation)
        if self.spec.agent_id:
            if str(agent) not in self.spec.agents:
                raise SettingsError(
                    f"This policy is told which agent it is. Give agent= one of {self.spec.agents}."
                )
            leaves[fields.AGENT_ID] = np.array(self.spec.agents.index(str(agent)))
        if self.spec.masked:
            action_mask = mask_in(observation) if action_mask is None else action_mask
            if action_mask is None:
                raise SettingsError(
                    "This policy was trained with action masks, and without one it may choose an "
                    "illegal action. Call it as policy(observation, action_mask)."
                )
            leaves[fields.ACTION_MASK] = mask_of(self.spec.action, action_mask)
        elif action_mask is not None:
            raise SettingsError("This policy was trained without action masks, and takes none.")
        if self.spec.last_reward:
            if reward is None and self._state:
                raise SettingsError(
                    "This policy takes the last reward. Call it with reward=..., or call reset() "
                    "if an episode starts here."
                )
            leaves[fields.LAST_REWARD] = np.array(reward if self._state else 0, np.float32)
        action = self.act({name: leaf[None] for name, leaf in leaves.items()})[0]
        return as_env_action(self.spec.action, action)

    def act(self, batch: fields.Observation) -> fields.Array:
        """Returns actions for a batch of observations, given as leaves by name.

        A Dict or Tuple action is a flat vector here.
        """
        inputs = {name: batch[field] for name, field in self._field_by_input.items()}
        size = len(next(iter(batch.values())))
        if self._noise:
            inputs[onnx_graph.NOISE_INPUT] = self._noise.draw(self._random, size)
        if self._state_size:
            inputs[onnx_graph.STATE_INPUT] = (
                self._state[0] if self._state else np.zeros((size, self._state_size), "f")
            )
        outputs: list[fields.Array] = self._session.run(self._outputs, inputs)
        self._state = outputs[-1:] if self._state_size else []
        if not self.spec.action.parts:
            return outputs[0]
        return onnx_graph.joined_actions(
            self.spec.action, dict(zip(self._outputs, outputs, strict=True))
        )

    def reset(self, agent: Any = None) -> None:
        """Clears a policy's memory, or that of one `agent`. Call it as each episode starts."""
        if agent is not None:
            self._state_by_agent.pop(agent, None)
            return
        self._state = []
        self._state_by_agent = {}

    def seed(self, seed: int | None) -> None:
        """Seeds the sampling."""
        self._random = np.random.default_rng(seed)

    def misfits(self, spec: fields.EnvSpec, label: str) -> list[str]:
        """Describes how an environment's spaces differ from those of this policy, `label`."""
        seen = spec.hiding([field.name for field in self.spec.critic_fields])
        return differences(space_terms(seen.to_json()), space_terms(self.spec.to_json()), label)


class ExportedTeam:
    """Several exported policies, as one callable that is told which agent acts.

    Attributes:
        policies: By name.
        about: The policy.json of them all.
    """

    def __init__(self, about: dict[str, Any], policies: dict[str, ExportedPolicy]) -> None:
        self.about = about
        self.policies = policies
        agents = about[AGENTS_BY_POLICY]
        self._by_agent = {agent: policies[name] for name in policies for agent in agents[name]}

    @property
    def is_greedy(self) -> bool:
        return all(policy.is_greedy for policy in self.policies.values())

    def __call__(
        self,
        observation: Any,
        action_mask: Any = None,
        reward: float | None = None,
        agent: Any = None,
    ) -> Any:
        """Returns the action of the policy of `agent`. The arguments are those of one policy."""
        return self.policy_of(agent)(observation, action_mask, reward, agent)

    def policy_of(self, agent: Any) -> ExportedPolicy:
        if str(agent) not in self._by_agent:
            raise SettingsError(
                f"This run has several policies, and trained none for the agent {agent!r}. Give "
                f"agent= one of {', '.join(self._by_agent):.300}."
            )
        return self._by_agent[str(agent)]

    def reset(self, agent: Any = None) -> None:
        """Clears every agent's memory, or that of one."""
        for policy in self.policies.values():
            policy.reset(agent)

    def seed(self, seed: int | None) -> None:
        for index, policy in enumerate(self.policies.values()):
            policy.seed(None if seed is None else seed * len(self.policies) + index)


Exported = ExportedPolicy | ExportedTeam


def damaged(source: Path, error: Exception) -> SettingsError:
    return SettingsError(
        f"{source} is damaged, or is no Rollcast policy ({error}). "
        "--which=best or final takes the other; `train --resume` exports the final again."
    )


def read_export(folder: Path, name: str) -> bytes | None:
    """Returns one file of an export, which may be being replaced, or None if it has none."""
    for _ in range(2):  # The copy that was whole a moment ago may have gone.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return (whole_folder(folder) / name).read_bytes()
    return None


def load_exported(
    directory: RunDirectory, which: Which | None, *, greedy: bool | None, seed: int | None = None
) -> Exported:
    """Loads the policy named, or with None the best, else the final one.

    With `greedy=None` it acts as it did when it was scored.
    """
    folders = {"best": directory.best_model, "final": directory.policy}
    if which not in (None, *folders):
        raise SettingsError(f"`which` must be 'best' or 'final', not {which!r}.")
    for folder in [folders[which]] if which else folders.values():
        if policy := load_from(folder, greedy, seed):
            is_single = isinstance(policy, ExportedPolicy)
            if greedy is False and is_single and not policy.about["noise"][1]:
                raise SettingsError(
                    f"The policy in {folder} has no sampling form: a TF-Agents agent is exported "
                    "with the likeliest action of `agent.policy`. Load it as greedy."
                )
            return policy
    raise SettingsError(
        f"{directory.root} holds no {which or 'exported'} policy. A run writes best_model/ at its "
        "first evaluation and policy/ at its end; `rollcast train --resume` finishes a stopped one."
    )


def is_intact(folder: Path) -> bool:
    """Whether the export has all its forms, as far as can be told without TensorFlow."""
    if names := _about_team(folder).get(AGENTS_BY_POLICY):
        return all(is_intact(whole_folder(folder) / name) for name in names)
    try:
        if all(models := [read_export(folder, name) for name in (GREEDY_FILE, SAMPLING_FILE)]):
            return all(ExportedPolicy(model or b"", folder) for model in models)
        about = read_json(whole_folder(folder) / ABOUT_FILE)
    except SettingsError:
        return False
    files = (read_export(folder, f"{SAVED_MODEL}/{name}") for name in _SAVED_MODEL_FILES)
    return bool(about.get(SAVED_MODEL_ONLY)) and all(files)


def load_from(folder: Path, greedy: bool | None, seed: int | None) -> Exported | None:
    """Loads the export in `folder`, if there is one. `greedy` is as for `load_exported`."""
    while about := _about_team(folder):
        formats.EXPORT.version_of(about, folder / ABOUT_FILE)
        policies = {}
        for name in about[AGENTS_BY_POLICY]:
            if not (policy := _load_one(whole_folder(folder) / name, greedy, None)):
                raise SettingsError(f"The policy {folder / name} is missing.")
            policies[name] = policy
        if _about_team(folder) == about:  # Or a live run has replaced some of them meanwhile.
            team = ExportedTeam(about, policies)
            team.seed(seed)
            return team
    return _load_one(folder, greedy, seed)


def _about_team(folder: Path) -> dict[str, Any]:
    """Returns the folder's policy.json if it stands for several policies, and else nothing."""
    about = read_json_if_any(whole_folder(folder) / ABOUT_FILE)
    return about if AGENTS_BY_POLICY in about else {}


def _load_one(folder: Path, greedy: bool | None, seed: int | None) -> ExportedPolicy | None:
    policy = _load_form(folder, greedy is not False, seed)
    if policy and greedy is None and not policy.about.get(GREEDY, True):
        return _load_form(folder, False, seed)
    return policy


def _load_form(folder: Path, greedy: bool, seed: int | None) -> ExportedPolicy | None:
    path = folder / (GREEDY_FILE if greedy else SAMPLING_FILE)
    if (model := read_export(folder, path.name)) is not None:
        return ExportedPolicy(model, path, seed)
    if not (folder / ABOUT_FILE).exists():
        return None
    if not (whole_folder(folder) / SAVED_MODEL).is_dir():
        raise SettingsError(f"{path} is missing, and so is {folder / SAVED_MODEL}.")
    prepare_tensorflow()
    policy: ExportedPolicy = import_object(_SAVED_MODEL_POLICY)(whole_folder(folder), greedy, seed)
    return policy
