"""The flags that only Kubernetes has, and their checks."""

import dataclasses
import re
from collections.abc import Mapping

from distributed.run.errors import SettingsError

REQUESTS = {
    "learner": {"cpu": "2", "memory": "4Gi"},
    "evaluator": {"cpu": "500m", "memory": "1536Mi"},
    "collector": {"cpu": "1", "memory": "1536Mi"},
    "replay_server": {"cpu": "500m", "memory": "2Gi"},
    "variable_server": {"cpu": "500m", "memory": "1Gi"},
}
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_ABOVE_ZERO = r"(?=[0.]*[1-9])"
# A plain number of bytes is valid too, but is nearly always a forgotten unit.
_BYTES = (rf"{_ABOVE_ZERO}\d+(\.\d+)?[MGT]i?", "a size such as 512Mi or 4Gi")
_FORMS = {
    "cpu": (rf"{_ABOVE_ZERO}(\d+(\.\d{{1,3}})?|\d+m)", "cores, such as 2, 0.5 or 500m"),
    "memory": _BYTES,
    "size": _BYTES,
    "namespace": (_LABEL, "lower-case letters, digits and '-'"),
    "name": (rf"{_LABEL}(\.{_LABEL})*", "lower-case letters, digits, '-' and '.'"),
}


@dataclasses.dataclass(frozen=True)
class KubernetesOptions:
    """The flags of the same names. `resources` has those such as `learner_cpu`, by name."""

    namespace: str | None = None
    storage_class: str | None = None
    storage_size: str = "10Gi"
    secret: str | None = None
    monitoring_namespace: str | None = None
    resources: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        for flag, value in self.resources.items():
            check_form(flag, value, flag.rpartition("_")[2])
        check_form("namespace", self.namespace, "namespace")
        check_form("monitoring_namespace", self.monitoring_namespace, "namespace")
        check_form("storage_class", self.storage_class, "name")
        check_form("storage_size", self.storage_size, "size")
        check_form("secret", self.secret, "name")

    def limits(self, role: str) -> dict[str, str]:
        """Only what the user chose is a limit: a guess could kill a large environment."""
        flags = {kind: f"{role}_{kind}" for kind in REQUESTS[role]}
        return {kind: self.resources[f] for kind, f in flags.items() if f in self.resources}


def check_form(flag: str, value: str | None, form: str) -> None:
    pattern, wanted = _FORMS[form]
    if value is not None and not re.fullmatch(pattern, value, re.ASCII):
        raise SettingsError(f"Kubernetes would refuse --{flag}={value}. Give {wanted}.")
