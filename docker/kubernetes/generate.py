"""Writes the kustomize base and overlays beside this file, from what `rollcast deploy` prints."""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from distributed.launchers.cluster.kubernetes.pods import to_yaml

EXAMPLE = ["--env=CartPole-v1", "--total_timesteps=204800", "--run_id=example", "--image=rollcast"]
EXAMPLE += ["--collector_image=rollcast-collector"]
OVERLAYS = {
    "gpu": ["--use_gpu", "--image=rollcast:gpu"],
    "tpu": ["--tpu=local", "--accelerator_type=tpu-v5-lite-podslice", "--tpu_topology=2x2"],
}
_HEADER = "# Written by docker/kubernetes/generate.py. Change it in an overlay of your own.\n"
_KUSTOMIZATION = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}


def deployed(*flags: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "distributed.binaries.deploy", "--target=kubernetes"]
    done = subprocess.run([*command, *EXAMPLE, *flags], capture_output=True, timeout=120)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return list(yaml.safe_load_all(done.stdout))


def files() -> dict[str, str]:
    """Returns each file's content, by its path from this folder."""
    base = deployed()
    documents: dict[str, list[Any]] = {
        "base/manifests.yaml": base,
        "base/kustomization.yaml": [_KUSTOMIZATION | {"resources": ["manifests.yaml"]}],
    }
    for name, flags in OVERLAYS.items():
        patches = [
            {
                "target": {"kind": old["kind"], "name": old["metadata"]["name"]},
                "patch": to_yaml([list(_operations(old, new, ""))]),
            }
            for old, new in zip(base, deployed(*flags), strict=True)
            if old != new
        ]
        overlay = {"resources": ["../../base"], "patches": patches}
        documents[f"overlays/{name}/kustomization.yaml"] = [_KUSTOMIZATION | overlay]
    return {path: _HEADER + to_yaml(content) for path, content in documents.items()}


def _operations(old: Any, new: Any, path: str) -> Iterator[dict[str, Any]]:
    """Yields the JSON Patch from `old` to `new`, for overlays that remove nothing."""
    if old == new:
        return
    if isinstance(old, dict):
        for key, value in new.items():
            inner = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            if key in old:
                yield from _operations(old[key], value, inner)
            else:
                yield {"op": "add", "path": inner, "value": value}
    elif isinstance(old, list):
        for index, (before, after) in enumerate(zip(old, new, strict=False)):
            yield from _operations(before, after, f"{path}/{index}")
        yield from ({"op": "add", "path": f"{path}/-", "value": v} for v in new[len(old) :])
    else:
        yield {"op": "replace", "path": path, "value": new}


if __name__ == "__main__":
    for relative, text in files().items():
        file = Path(__file__).parent / relative
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
