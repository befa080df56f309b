"""Writes manifests as YAML that Kubernetes reads as it was meant."""

import math
import re
from collections.abc import Sequence
from typing import Any

import yaml

Manifest = dict[str, Any]


def to_yaml(documents: Sequence[Any]) -> str:
    return str(yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=math.inf))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> Any:
        # Kubernetes reads more plain words as booleans and numbers than PyYAML does.
        if tag.endswith(":str") and re.fullmatch(r"[yYnN]|\d[\d._]*[eE]\d+|0o\d+", value):
            style = "'"
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
