"""Exports a stored policy again: the best, the final one or a checkpoint's, in any format."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from distributed.algorithms.builder import builder_class
from distributed.algorithms.export.exporter import Exporter
from distributed.algorithms.exported import (
    ABOUT_FILE,
    GREEDY,
    GREEDY_FILE,
    LONGEST_EPISODE,
    SAVED_MODEL,
    TFLITE_FILE,
    read_export,
)
from distributed.algorithms.fit_to_spaces import fit
from distributed.algorithms.strategy import hide_accelerators
from distributed.envs.spec import EnvSpec
from distributed.process.watchdog import Watchdog
from distributed.roles.evaluator.scorer import Scorer
from distributed.run.compatibility_checks import differences_from_saved, network_terms
from distributed.run.config import Config
from distributed.run.errors import SettingsError
from distributed.run.storage.atomic_files import read_json, write_atomically
from distributed.run.storage.atomic_folders import remove_path, whole_folder
from distributed.run.storage.directory import RunDirectory
from distributed.run.storage.policy_choice import PolicyChoice, checkpoint_at
from distributed.transport.weights import Vector

Format = Literal["onnx", "saved_model", "tflite"]
_FACTS = ("env_steps", "eval_return", GREEDY, LONGEST_EPISODE)


def export_policy(
    config: Config,
    directory: RunDirectory,
    which: PolicyChoice | None,
    form: Format | None,
    output: Path,
) -> list[str]:
    """Writes only after the check, and returns the names. With no `form`, those that a run does."""
    hide_accelerators()
    described = directory.described()
    config, spec = fit(config, EnvSpec.from_json(described["spaces"]))
    if found := differences_from_saved(network_terms(config, spec.to_json()), described, "the run"):
        raise SettingsError(f"The weights need the run's own network: {'; '.join(found)}.")
    builder = builder_class(config)(config, spec)
    exporter = Exporter(builder)
    if isinstance(which, int):
        checkpoint, agent = (
            checkpoint_at(directory, which),
            builder.make_agent(builder.make_actor()),
        )
        agent.restore(checkpoint.prefix, everything=False)
        weights, facts = agent.actor.flat_weights().numpy(), {"env_steps": which}
    else:
        weights, facts = _stored(exporter, directory, which)
    with Scorer(config, exporter, directory, Watchdog("export"), lambda: None, 0) as scorer:
        observations = scorer.observe(weights)
        if isinstance(which, int):
            facts |= scorer.way_of_acting(weights)
    if form == "tflite":
        files = exporter.checked_tflite(weights, facts, observations)
    else:
        files = exporter.checked_files(weights, facts, observations)
    if form == "onnx":
        if GREEDY_FILE not in files:
            raise SettingsError("The network does not convert to ONNX. Use --format=saved_model.")
        files = {name: x for name, x in files.items() if not name.startswith(SAVED_MODEL)}
    elif form == "saved_model":
        files = {name: x for name, x in files.items() if not name.endswith(".onnx")}
    files[ABOUT_FILE] = _about_the_folder(output, files)
    return _write(output, files)


def _about_the_folder(output: Path, files: Mapping[str, bytes]) -> bytes:
    """One policy.json serves every format in a folder, so all must be of one policy."""
    about = json.loads(files[ABOUT_FILE])
    new = {Path(name).parts[0] for name in files}
    kept = [
        n for n in (GREEDY_FILE, SAVED_MODEL, TFLITE_FILE) if n not in new and (output / n).exists()
    ]
    earlier = read_json(output / ABOUT_FILE) if kept and (output / ABOUT_FILE).exists() else about
    if earlier.get("env_steps") != about["env_steps"]:
        raise SettingsError(
            f"{output / kept[0]} is the policy at step {earlier.get('env_steps')}, and this is the "
            f"one at {about['env_steps']}. Remove it, or give another --output."
        )
    return f"{json.dumps(earlier | about, indent=2)}\n".encode()


def _stored(
    exporter: Exporter, directory: RunDirectory, which: str | None
) -> tuple[Vector, dict[str, Any]]:
    folders = {"best": directory.best_model, "final": directory.policy}
    for folder in [folders[which]] if which else folders.values():
        # A live run may replace its best model while that is read.
        while about := read_export(folder, ABOUT_FILE):
            weights = exporter.weights_of(whole_folder(folder))
            if read_export(folder, ABOUT_FILE) == about:
                facts = json.loads(about)
                return weights, {n: facts[n] for n in _FACTS if n in facts}
    raise SettingsError(
        f"{directory.root} holds no {which or 'exported'} policy. --which=STEP takes a checkpoint."
    )


def _write(output: Path, files: Mapping[str, bytes]) -> list[str]:
    """Leaves the folder's other files alone, those of other formats included."""
    output.mkdir(parents=True, exist_ok=True)
    names = sorted({Path(name).parts[0] for name in files})
    with tempfile.TemporaryDirectory(dir=output) as draft:
        for name, content in files.items():
            Path(draft, name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(Path(draft, name), content)
        for name in names:
            if name == SAVED_MODEL:
                remove_path(output / name)
            Path(draft, name).replace(output / name)
    return names
