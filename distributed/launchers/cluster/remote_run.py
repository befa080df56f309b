"""What a run needs wherever it is sent."""

import dataclasses
import datetime
import re
import uuid
from typing import Any

from distributed.config.errors import SettingsError
from distributed.config.settings.options import LaunchOptions
from distributed.config.settings.section import setting
from distributed.launchers.artifact_stores import BucketPath
from distributed.launchers.cluster.remote_config import RemoteConfig
from distributed.launchers.local.children import as_flags

SERVER_TIMEOUT_S = 600.0
"""Machines are found, and images pulled, minutes apart."""

# A Service's name starts with a letter, and the longest name made from this has room for 52.
_RUN_ID = re.compile(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?")
_IMAGE = re.compile(r"[A-Za-z0-9][\w.:-]*(/[a-z0-9][a-z0-9._-]*)*(:\w[\w.-]*)?(@\w+:[0-9a-f]+)?")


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
    service_account: str | None = setting(None, "The identity that the run has there.")
    accelerator_type: str | None = setting(None, "The learner's GPU or TPU, by the cluster's name.")
    accelerator_count: int | None = setting(None, "How many the learner gets.", least=1)
    tpu_topology: str | None = setting(None, "The shape of the learner's TPU, such as 2x2.")

    def __post_init__(self) -> None:
        if not self.image:
            raise SettingsError(
                "--image is required. Build one from docker/Dockerfile and push it."
            )
        if not _IMAGE.fullmatch(self.image):
            raise SettingsError(f"--image must be like HOST/PATH/NAME:TAG, not {self.image!r}.")
        if not _RUN_ID.fullmatch(self.run_id):
            raise SettingsError(
                f"--run_id names the run's objects, which {self.run_id!r} cannot. Use at most 40 "
                "lower-case letters, digits and '-', with a letter first and no '-' last."
            )
        if self.tpu and self.use_gpu:
            raise SettingsError("Give --tpu or --use_gpu, not both.")
        if "://" in (self.artifact_folder or ""):
            BucketPath.parse(str(self.artifact_folder), "--artifact_folder")

    @property
    def has_tpu(self) -> bool:
        names_one = (self.accelerator_type or "").upper().startswith("TPU")
        return bool(self.tpu or self.tpu_topology or names_one)

    def notes(self) -> list[str]:
        notes = list(self.remote_config.notes)
        if self.has_tpu:
            notes.append(
                "The image needs a TensorFlow 2.15 built for TPUs, and libtpu. "
                "Build docker/Dockerfile with --target=tpu, giving it TENSORFLOW and LIBTPU."
            )
        return notes

    def learner_flags(self, root_dir: str) -> list[str]:
        """A learner that is started again must go on, so it always resumes."""
        return as_flags(
            root_dir=root_dir,
            run_id=self.run_id,
            resume=True,
            init_from=self.init_from,
            artifact_folder=self.artifact_folder,
        )

    def deadline_flags(self) -> list[str]:
        return as_flags(
            server_timeout=f"{self.server_timeout:g}", peer_timeout=f"{self.peer_timeout:g}"
        )


def new_run_id() -> str:
    return f"run-{datetime.datetime.now(datetime.UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"


def without_empty(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value not in (None, {}, [])}
