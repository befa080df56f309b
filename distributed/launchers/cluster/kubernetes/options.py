"""The flags that only Kubernetes has, and their checks."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Literal

from distributed.config.errors import SettingsError
from distributed.config.settings.section import Section, setting
from distributed.launchers.cluster.remote_run import without_empty
from distributed.launchers.cluster.resources import REQUESTS, check_amount, check_requests

LIMITS = {"all": ("cpu", "memory"), "cpu": ("cpu",), "memory": ("memory",), "none": ()}
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_FORMS = {
    "namespace": (_LABEL, "lower-case letters, digits and '-'"),
    "name": (rf"{_LABEL}(\.{_LABEL})*", "lower-case letters, digits, '-' and '.'"),
}


@dataclasses.dataclass(frozen=True)
class KubernetesOptions(Section):
    """The flags of the same names. `resources` has those such as `learner_cpu`, by name."""

    namespace: str | None = setting(None, "Kubernetes: the namespace; by default kubectl's.")
    storage_class: str | None = setting(None, "Kubernetes: the volume's storage class.")
    storage_size: str | None = setting(
        None, "Kubernetes: its size; by default 10Gi, or what the saved replay needs."
    )
    secret: str | None = setting(None, "Kubernetes: a Secret of environment variables.")
    monitoring_namespace: str | None = setting(
        None, "Kubernetes: let this namespace's pods read the metrics."
    )
    collector_timeout: float = setting(
        86_400.0, "Kubernetes: seconds that the learner waits for a collector's node.", least=1
    )
    max_collectors: int | None = setting(
        None, "Kubernetes: add an autoscaler, with at most so many.", least=1, most=100_000
    )
    min_collectors: int | None = setting(
        None, "Kubernetes: the autoscaler keeps at least this many; by default 1.", least=1
    )
    autoscale_window: int = setting(
        300, "Kubernetes: seconds until the autoscaler removes idle collectors.", least=0, most=3600
    )
    limits: Literal["all", "cpu", "memory", "none"] = setting(
        "all", "Kubernetes: which of --ROLE_cpu and --ROLE_memory are limits as well as requests."
    )
    resources: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_requests(self.resources)
        check_form("namespace", self.namespace, "namespace")
        check_form("monitoring_namespace", self.monitoring_namespace, "namespace")
        check_form("storage_class", self.storage_class, "name")
        check_amount("storage_size", self.storage_size, "memory")
        check_form("secret", self.secret, "name")
        if self.min_collectors and not self.max_collectors:
            raise SettingsError(
                "--min_collectors is for the autoscaler. Give --max_collectors too."
            )
        if (self.min_collectors or 0) > (self.max_collectors or 0):
            raise SettingsError(
                f"--min_collectors={self.min_collectors} is above "
                f"--max_collectors={self.max_collectors}. Lower the one or raise the other."
            )

    def resources_of(self, role: str, usual: Mapping[str, str]) -> dict[str, dict[str, str]]:
        """Returns a role's requests, and as limits only the user's: a guess could kill it."""
        flags = {kind: f"{role}_{kind}" for kind in REQUESTS[role]}
        chosen = {kind: self.resources[f] for kind, f in flags.items() if f in self.resources}
        limits = {kind: value for kind, value in chosen.items() if kind in LIMITS[self.limits]}
        return without_empty(requests={**REQUESTS[role], **usual, **chosen}, limits=limits)


def check_form(flag: str, value: str | None, form: str) -> None:
    pattern, wanted = _FORMS[form]
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise SettingsError(f"Kubernetes would refuse --{flag}={value}. Give {wanted}.")
