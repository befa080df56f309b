"""Every setting of one run, and its form as a gin file."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from distributed.config import formats
from distributed.config.credentials import HIDDEN, drop_credentials, secrets_in, without_secrets
from distributed.config.errors import SettingsError, option
from distributed.config.gin_secrets import bound_values, statements_without_secrets
from distributed.config.settings.section import Section
from distributed.config.settings.shared import (
    WIDEST_ACTION_RANGE,
    Agents,
    Collection,
    Curiosity,
    Curriculum,
    Env,
    Evaluation,
    Hooks,
    Policy,
    Pretrain,
    Run,
    SelfPlay,
    Tracking,
)
from distributed.config.settings.sizes import Task
from distributed.config.values import Reference, gin_text

SHARED_SECTIONS: dict[str, type[Section]] = {
    "run": Run,
    "env": Env,
    "collection": Collection,
    "policy": Policy,
    "evaluation": Evaluation,
    "tracking": Tracking,
    "hooks": Hooks,
    "pretrain": Pretrain,
    "self_play": SelfPlay,
    "agents": Agents,
    "curriculum": Curriculum,
    "curiosity": Curiosity,
}
OWN_EPISODE_METRICS = ("return", "episode_length")
"""What every episode reports, whatever its info holds."""
GIN_HEADING = "# Every setting of one Rollcast run. Give this file to --gin_files to repeat it."
_OPTIONS = {"Env.kwargs": "env_kwargs", "Env.args": "env_args"}
WARNING = "Warning: "
"""Starts a note that is shown even by a quiet run."""
GIN_VERSION_LINE = f"# {formats.VERSION_KEY}: "


@dataclasses.dataclass(frozen=True)
class Config:
    """Resolved settings, one attribute per gin section.

    Attributes:
        algorithm: The section of `run.algorithm`, such as `PPO`.
        user_gin: The imports and bindings that belong to the user's own configurables.
        scoped: What differs for one of several policies: by its name, a section's attribute here,
            and a field.
        notes: What was rounded or derived, for the user to read at start-up.
        planned_from: By a field of `algorithm` that planning has changed, its value before.
        has_open_shape: Nothing says how many collectors and environments there are.
    """

    run: Run
    env: Env
    collection: Collection
    policy: Policy
    evaluation: Evaluation
    tracking: Tracking
    hooks: Hooks
    pretrain: Pretrain
    self_play: SelfPlay
    agents: Agents
    curriculum: Curriculum
    curiosity: Curiosity
    algorithm: Any
    user_gin: str = ""
    scoped: Mapping[str, Mapping[str, Mapping[str, Any]]] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    planned_from: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)
    has_open_shape: bool = dataclasses.field(default=False, compare=False)

    @property
    def collectors(self) -> int:
        return int(self.collection.collectors or self.algorithm.default_collectors)

    @property
    def envs_per_collector(self) -> int:
        return int(self.collection.envs_per_collector or self.algorithm.default_envs_per_collector)

    @property
    def unroll_length(self) -> int:
        return self.collection.unroll_length or 1

    @property
    def unroll_steps(self) -> int:
        return self.unroll_length * self.envs_per_collector

    @property
    def steps_asynchronously(self) -> bool:
        """Whether a collector with several workers acts on whichever are ready."""
        has_several = self.envs_per_collector > 1 and (self.env.workers > 1 or self.env.executable)
        is_lockstep = self.collection.lockstep or self.run.deterministic
        return bool(has_several and not is_lockstep and self.algorithm.allows_async_stepping)

    @property
    def scoring_workers(self) -> int:
        """How many episodes of a score are played at once, each in a worker of its own."""
        most = min(self.env.workers, self.envs_per_collector, self.evaluation.episodes)
        return 1 if self.collection.lockstep or self.run.deterministic else max(1, most)

    @property
    def env_name(self) -> str:
        return self.env.id or self.env.executable or ""

    @property
    def needed_metrics(self) -> dict[str, str]:
        """The keys that every episode's last info must hold, by the setting that names each."""
        named = {"Evaluation.metric": self.evaluation.metric}
        if self.curriculum.levels:
            named["Curriculum.metric"] = self.curriculum.metric
        return {name: key for name, key in named.items() if key and key not in OWN_EPISODE_METRICS}

    @property
    def has_opposed_sides(self) -> bool:
        """Whether several policies are trained, and each is scored against the others."""
        return len(self.agents.trained) > 1 and self.self_play.is_competitive

    def scored_attributes(self) -> dict[str, Any]:
        """Returns the curriculum's last attributes, but for what the evaluation itself sets."""
        evaluation = self.evaluation
        if not self.curriculum.is_used or evaluation.env_id not in (None, self.env.id):
            return {}
        last = self.curriculum.milestones()[-1]
        return {name: value for name, value in last.items() if name not in evaluation.env_kwargs}

    def changed(self, section: str, **values: Any) -> "Config":
        """Returns a copy with these values in the section of that attribute name."""
        replaced = dataclasses.replace(getattr(self, section), **values)
        return dataclasses.replace(self, **{section: replaced})

    def of_policy(self, name: str) -> "Config":
        """Returns the config with the bindings in this policy's scope over the others."""
        config = dataclasses.replace(self, scoped={})
        for section, values in self.scoped.get(name, {}).items():
            config = config.changed(section, **values)
        return config

    def by_policy(self) -> dict[str, "Config"]:
        """Returns the config of each policy that is trained."""
        return {name: self.of_policy(name) for name in self.agents.trained}

    def with_defaults(self, section: str, **values: Any) -> "Config":
        """Returns the config with these values in the section's fields that are None."""
        current = getattr(self, section)
        return self.changed(
            section, **{name: v for name, v in values.items() if getattr(current, name) is None}
        )

    def with_default_in(self, scope: str, section: str, field: str, value: Any) -> "Config":
        """As `with_defaults`, for the policy that `scope` names, or with "" for all."""
        if not scope:
            return self.with_defaults(section, **{field: value})
        if getattr(getattr(self.of_policy(scope), section), field) is not None:
            return self
        own = self.scoped.get(scope, {})
        own = {**own, section: {**own.get(section, {}), field: value}}
        return dataclasses.replace(self, scoped={**self.scoped, scope: own})

    def with_derived(self, source: str, section: str, **values: Any) -> "Config":
        """As `with_defaults`, and has the start-up notes say what `source` has settled."""
        current = getattr(self, section)
        derived = [f"{n} = {gin_text(x)}" for n, x in values.items() if getattr(current, n) is None]
        config = self.with_defaults(section, **values)
        note = f"From {source}, {type(current).__name__} takes {', '.join(derived)}."
        return config.noting(note) if derived else config

    def noting(self, note: str) -> "Config":
        return dataclasses.replace(self, notes=(*self.notes, note))

    def fitted(self, task: Task) -> "Config":
        """Returns a copy in which the defaults that depend on the spaces are filled."""
        config: Config = self.algorithm.fitted(self, task)
        config = config.with_defaults("collection", noise_correlation=0.0)
        is_large = self.policy.cnn == "nature" and not task.has_only_grids
        return config.with_defaults(
            "policy",
            features_dim=512 if is_large else 256,
            detect_grids=self.policy.detects_grids,
            pad_images=True,
            normalize_layers=False,
            log_std_init=0.0,
            assume_unit_scale=False,
            normalize_images=self.policy.normalizes_images,
            embed_large_discrete=self.policy.embeds_large_discrete,
            max_action_range=WIDEST_ACTION_RANGE,
        )

    def start_up_notes(self) -> list[str]:
        """Returns what was rounded, and the shape of the run in words."""
        return [*self.notes, *self.algorithm.described(self)]

    def require_simulator(self) -> None:
        """Refuses the settings of a clone that was made without one."""
        if self.env.spaces_only:
            raise SettingsError(
                f"Env.spaces_only says that {self.env_name} cannot be stepped. Give "
                f"{option('env')} a simulator, and bind Env.spaces_only = False."
            )

    def require_env(self) -> None:
        if not self.env_name:
            raise SettingsError(
                f"No environment is set. Give {option('env', 'CartPole-v1')}, or a preset such as "
                f"{option('gin_files', 'cartpole_ppo.gin')}."
            )
        self.require_credentials()

    def bindings(self) -> dict[str, Any]:
        """Returns every setting as a plain value, by its gin name, with its secrets hidden."""
        return {name: without_secrets(value) for name, value in self._plain_values()}

    def given_values(self) -> dict[str, Any]:
        """Returns every setting and binding of the user's by its gin name, secrets included.

        A binding's value is a dict of its one parameter, whose name may show it to be a secret.
        """
        own = {name: {name.rpartition(".")[2]: x} for name, x in bound_values(self.user_gin)}
        return dict(self._plain_values()) | own

    def require_credentials(self, *, hooks: bool = False) -> None:
        """Refuses a value from config.gin whose password or token has not been given again."""
        for name, value in self.given_values().items():
            if _lacks_a_secret(value) and (hooks or not name.startswith("Hooks.")):
                flag = option(_OPTIONS.get(name, "gin_bindings"))
                raise SettingsError(
                    f"{name} holds a password or token, which config.gin does not keep: "
                    f"{without_secrets(value)!r:.300}. Give the value again with {flag}. Written "
                    "as ${env:NAME}, it is read from that environment variable every time."
                )

    def to_gin(self, *, keep_credentials: bool = False) -> str:
        """Returns a gin file that repeats this config."""
        config = self if keep_credentials else self.without_tracking_credentials()
        paragraphs = []
        for values in config._bindings_by_section(Reference.as_literal):
            if not keep_credentials:
                values = {name: without_secrets(value) for name, value in values.items()}
            paragraphs.append("\n".join(f"{name} = {gin_text(x)}" for name, x in values.items()))
        heading = f"{GIN_HEADING}\n{GIN_VERSION_LINE}{formats.CONFIG.version}"
        own = self.user_gin if keep_credentials else statements_without_secrets(self.user_gin)
        return "\n\n".join(filter(None, [heading, *paragraphs, own])) + "\n"

    def without_tracking_credentials(self) -> "Config":
        """Returns the config without them. MLflow also reads them from the environment."""
        uri = self.tracking.mlflow_uri
        return self.changed("tracking", mlflow_uri=uri and drop_credentials(uri))

    def _plain_values(self) -> Iterator[tuple[str, Any]]:
        for values in self._bindings_by_section(Reference.described):
            yield from values.items()

    def _bindings_by_section(self, form: Callable[[Reference], Any]) -> Iterator[dict[str, Any]]:
        """Yields each section's values by gin name, and then those of each policy's scope."""
        for section in self.sections():
            yield dict(_bindings(section, form))
        for policy, sections in self.scoped.items():
            own = self.of_policy(policy)
            yield {
                f"{policy}/{name}": value
                for attribute, fields in sections.items()
                for name, value in _bindings(getattr(own, attribute), form)
                if name.partition(".")[2] in fields
            }

    def sections(self) -> list[Section]:
        return [*(getattr(self, name) for name in SHARED_SECTIONS), self.algorithm]


def fields_of_one_policy(attribute: str, section: Any) -> list[str]:
    """Returns the fields of a section of `Config` that may differ between policies."""
    if attribute == "algorithm":
        return [name for name in section.field_names() if name not in section.shared_by_policies]
    if attribute == "collection":
        return ["unroll_length", "noise_correlation"]
    return list(section.field_names()) if attribute in ("policy", "curiosity") else []


def _lacks_a_secret(value: Any) -> bool:
    """Whether `HIDDEN` stands where a secret would, or anywhere in a URI."""
    is_in_uri = re.search(rf"://\S*{HIDDEN}", repr(value))
    return bool(is_in_uri) or any(HIDDEN in secret for secret in secrets_in(value))


def _bindings(section: Section, form: Callable[[Reference], Any]) -> Iterator[tuple[str, Any]]:
    def plain(value: Any) -> Any:
        return form(value) if isinstance(value, Reference) else value

    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        value = [plain(item) for item in value] if isinstance(value, tuple) else plain(value)
        yield f"{type(section).__name__}.{field.name}", value
