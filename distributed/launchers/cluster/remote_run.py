"""What a run needs wherever it is sent.

Its config is resolved without importing the user's modules, which may be only in the image.
"""

import dataclasses
import datetime
import re
import uuid
from typing import Any, NamedTuple

from distributed.config.credentials import PLACEHOLDER, secrets_in
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import DYNAMIC_REGISTRATION
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.parser import Binding, Import, Statement
from distributed.config.gin.shorthands import ALGORITHM_SECTION, Merge
from distributed.config.gin.user_bindings import REQUIRED
from distributed.config.settings.config import SHARED_SECTIONS, Config
from distributed.config.settings.options import Devices, LaunchOptions
from distributed.config.settings.registry import (
    built_in_settings,
    has_light_collectors,
    settings_class_of,
)
from distributed.config.settings.section import setting
from distributed.config.values import expressions_in, gin_text
from distributed.launchers.buckets.stores import BucketPath
from distributed.launchers.local.children import as_flags

SERVER_TIMEOUT_S = 600.0
"""Machines are found, and images pulled, minutes apart."""
# A Service's name starts with a letter, and the longest name made from this has room for 52.
_RUN_ID = re.compile(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?")
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:-]*(/[a-z0-9][a-z0-9._-]*)*(:\w[\w.-]*)?(@\w+:[0-9a-f]+)?")


class RemoteConfig(NamedTuple):
    """A config on its way to other machines.

    Attributes:
        config: All of it that can be resolved here.
        statements: The whole of it as gin, with no include, macro or credentials left.
        notes: For the user to read before it runs.
    """

    config: Config
    statements: list[str]
    notes: list[str]

    @property
    def variables(self) -> list[str]:
        """The environment variables that its placeholders refer to."""
        placeholders = PLACEHOLDER.findall("\n".join(self.statements))
        return sorted({name for kind, name in placeholders if kind == "env"})


def resolve_remote_config(sources: Sources) -> RemoteConfig:
    binding_filter = _UserBindingFilter()
    given = load_config(sources, binding_filter.select)
    config = given.without_tracking_credentials()
    config.require_env()
    sections: dict[str, Any] = {name: section() for name, section in SHARED_SECTIONS.items()}
    defaults = Config(**sections, algorithm=type(config.algorithm)()).bindings()
    # A default that was asked for is sent too, to override the config.gin of a resumed run.
    values = {
        name: value
        for name, value in config.bindings().items()
        if name not in defaults or value != defaults[name] or name in binding_filter.bound
    }
    values |= binding_filter.withheld
    statements = list(binding_filter.imports)
    for name, value in values.items():
        is_users_own = name.rpartition("/")[2] not in defaults
        if secrets_in(value, name if is_users_own else ""):
            raise SettingsError(
                f"{name} holds a password or token, which anyone who can see the job could read. "
                "Write ${env:NAME} in its place, and keep it in a Kubernetes Secret "
                "(--secret); or write ${file:PATH}, for a file that every role can read."
            )
        statements.append(f"{name} = {gin_text(value)}")

    notes = config.start_up_notes()
    if binding_filter.withheld:
        notes.append(
            f"Only the image can check these settings: {', '.join(binding_filter.withheld)}."
        )
    if config != given:
        notes.append(
            "The credentials in Tracking.mlflow_uri are left out. Hand them over in the "
            "environment, as MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
        )
    return RemoteConfig(config, statements, notes)


class _UserBindingFilter:
    """Holds back the imports, the bindings of the user's configurables, and every @reference."""

    def __init__(self) -> None:
        self.imports: list[str] = []
        self.withheld: dict[str, Any] = {}
        self.bound: set[str] = set()

    def select(self, statements: list[Statement]) -> list[Statement]:
        imports = [each for each in statements if isinstance(each, Import)]
        imports.sort(key=lambda each: each.module != DYNAMIC_REGISTRATION)
        self.imports = list(dict.fromkeys(map(str, imports)))
        bindings = [each for each in statements if isinstance(each, Binding)]
        chosen = [b.value for b in bindings if (b.selector, b.field) == ("Run", "algorithm")]
        algorithm = settings_class_of(str(chosen[-1]) if chosen else "ppo")
        sections = (*SHARED_SECTIONS.values(), *built_in_settings().values(), algorithm)
        ours = {section.__name__ for section in sections}
        kept: list[Binding] = []
        for binding in bindings:
            selector = binding.selector
            value = binding.value
            selector = algorithm.__name__ if selector == ALGORITHM_SECTION else selector
            name = f"{selector}.{binding.field}"
            if isinstance(value, Merge) and isinstance(self.withheld.get(name), dict):
                value = self.withheld[name] | value
            is_left_to_gin = bool(expressions_in(value)) and value != REQUIRED
            if is_left_to_gin or (self.imports and selector.rpartition("/")[2] not in ours):
                self.withheld.pop(name, None)
                self.withheld[name] = value
                kept = [
                    b for b in kept if (b.selector, b.field) != (binding.selector, binding.field)
                ]
            else:
                self.withheld.pop(name, None)
                self.bound.add(name)
                kept.append(binding)
        return list(kept)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemoteRun(LaunchOptions):
    """A run for other machines. Its fields but `remote_config` are the flags of those names."""

    remote_config: RemoteConfig
    run_id: str
    root_dir: str | None = None
    init_from: str | None = None
    artifact_folder: str | None = None
    server_timeout: float = SERVER_TIMEOUT_S
    image: str = setting("", "The container image, as the cluster pulls it.")
    collector_image: str | None = setting(
        None, "The collectors' own image, which needs no TensorFlow; by default --image."
    )
    tls: bool = setting(True, "Mutual TLS between the machines, with the run's own certificates.")
    service_account: str | None = setting(None, "The identity that the run has there.")
    accelerator_type: str | None = setting(None, "The learner's GPU or TPU, by the cluster's name.")
    accelerator_count: int | None = setting(None, "How many the learner gets.", least=1)
    tpu_topology: str | None = setting(None, "The shape of the learner's TPU, such as 2x2.")

    def __post_init__(self) -> None:
        Devices(self.tpu, self.use_gpu)  # Which checks them.
        for flag, image in (
            ("image", self.image or None),
            ("collector_image", self.collector_image),
        ):
            if image is not None and not _IMAGE.fullmatch(image):
                raise SettingsError(f"--{flag} must be like HOST/PATH/NAME:TAG, not {image!r}.")
        if self.tls_dir and not self.tls:
            raise SettingsError("Give --tls_dir or --notls, not both.")
        if not _RUN_ID.fullmatch(self.run_id):
            raise SettingsError(
                f"--run_id names the run's objects, which {self.run_id!r} cannot. Use at most 40 "
                "lower-case letters, digits and '-', with a letter first and no '-' last."
            )
        if "://" in (self.artifact_folder or ""):
            BucketPath.parse(str(self.artifact_folder), "--artifact_folder")

    @property
    def has_tpu(self) -> bool:
        names_one = (self.accelerator_type or "").upper().startswith("TPU")
        return bool(self.tpu or self.tpu_topology or names_one)

    def require_image(self) -> None:
        if not self.image:
            raise SettingsError(
                "--image is required. Build one from docker/Dockerfile and push it."
            )

    def check_replicas(self, count: int) -> None:
        """Refuses a number of accelerators that the learner would, once they are paid for."""
        size = self.remote_config.config.algorithm.minibatch_size
        if size > 1 and size % count:
            raise SettingsError(
                f"A minibatch of {size} cannot be split over {count} accelerators. Change "
                "--batch_size or --accelerator_count."
            )

    def notes(self) -> list[str]:
        notes = list(self.remote_config.notes)
        algorithm = self.remote_config.config.run.algorithm
        if self.collector_image and not has_light_collectors(algorithm):
            notes.append(
                f"Collectors of {algorithm!r} need TensorFlow, which the image `collector` lacks."
            )
        if not self.tls:
            notes.append("With --notls, whoever reaches the servers can read and change the run.")
        if self.has_tpu:
            notes.append("The learner needs the image that --target=tpu builds.")
        return notes

    def learner_flags(self, root_dir: str) -> list[str]:
        """Returns the learner's flags. It always resumes, as it may be started again."""
        return as_flags(
            root_dir=root_dir,
            run_id=self.run_id,
            resume=True,
            init_from=self.init_from,
            artifact_folder=self.artifact_folder,
        )


def new_run_id() -> str:
    return f"run-{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def without_empty(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, {}, [])}
