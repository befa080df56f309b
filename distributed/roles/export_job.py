"""Exports a stored policy again: the best, the final one or a checkpoint's, in any format."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.algorithms.sides import seats_by_policy
from distributed.algorithms.team import Team, joined_weights
from distributed.collection import exported
from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.config.settings.agreement import differences_from_saved, network_terms
from distributed.config.settings.config import Config
from distributed.envs.spec.fields import EnvSpec
from distributed.policy.export.team import RunExporter, run_exporter
from distributed.process.deadlines import Watchdog
from distributed.roles.evaluator.scorer import Scorer
from distributed.storage.atomic_files import PARTIAL_SUFFIX, read_json_if_any, write_atomically
from distributed.storage.atomic_folders import remove_path, whole_folder
from distributed.storage.checkpoints import PolicyChoice, checkpoint_at
from distributed.storage.directory import RunDirectory
from distributed.storage.own_files import EXPORT_FILES, files_in
from distributed.transport.items import Vector

Format = Literal["onnx", "saved_model", "tflite"]
_FACTS = (
    "env_steps",
    "eval_return",
    exported.GREEDY,
    exported.LONGEST_EPISODE,
    exported.FACTS_BY_POLICY,
)
_DIGESTS = "sha256"
_DRAFT_PREFIX = "tmp-rollcast-export-"


def export_policy(
    config: Config,
    directory: RunDirectory,
    which: PolicyChoice | None,
    form: Format | None,
    output: Path,
) -> list[str]:
    """Writes only after the check, and returns the names. With no `form`, those that a run does."""
    described = directory.described()
    config, spec = fit(config, EnvSpec.from_json(described["spaces"]))
    if found := differences_from_saved(network_terms(config, spec.to_json()), described, "the run"):
        raise SettingsError(f"The weights need the run's own network: {'; '.join(found)}.")
    builders = builder_class(config).for_each_policy(config, spec)
    actors = {name: builder.make_actor() for name, builder in builders.items()}
    exporter = run_exporter(actors, config, spec, seats_by_policy(config.agents, spec))
    if isinstance(which, int):
        checkpoint = checkpoint_at(directory, which)
        team = Team.made_by(builders)
        team.restore(checkpoint.prefix, everything=False)
        weights = joined_weights(team.vectors())
        facts = {"env_steps": which}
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
        if sum(name.endswith(exported.GREEDY_FILE) for name in files) < len(builders):
            raise SettingsError("The network does not convert to ONNX. Use --format=saved_model.")
        files = {
            name: x for name, x in files.items() if exported.SAVED_MODEL not in name.split("/")
        }
    elif form == "saved_model":
        files = {name: x for name, x in files.items() if not name.endswith(".onnx")}
    return write_export(output, files)


def write_export(output: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes the files over those of an earlier export only, and returns their top-level names."""
    earlier = _earlier_export(output)
    ours = _own_files(output, earlier)
    _refuse_users_files(output, files, {*ours, exported.ABOUT_FILE} if earlier else set())
    about = _about_the_folder(output, files, earlier, ours)
    return _write(output, {**files, exported.ABOUT_FILE: about}, ours)


def _earlier_export(output: Path) -> dict[str, Any]:
    """Returns the folder's policy.json, if Rollcast wrote it."""
    about = read_json_if_any(output / exported.ABOUT_FILE)
    return about if {formats.VERSION_KEY, "algorithm", "spaces"} <= about.keys() else {}


def _own_files(output: Path, earlier: Mapping[str, Any]) -> dict[str, str]:
    """Returns the digest of each file that an earlier export wrote, and nobody has changed."""
    if not earlier:
        return {}
    if _DIGESTS in earlier:
        recorded = earlier[_DIGESTS].items()
        return {name: digest for name, digest in recorded if _digest_of(output / name) == digest}
    # A run's own exports, and those of earlier releases, record none.
    in_model = (
        f"{exported.SAVED_MODEL}/{name}" for name in files_in(output / exported.SAVED_MODEL)
    )
    names = [name for name in in_model if re.fullmatch(EXPORT_FILES, name)]
    names += [exported.GREEDY_FILE, exported.SAMPLING_FILE, exported.TFLITE_FILE]
    digests = {name: _digest_of(output / name) for name in names}
    return {name: digest for name, digest in digests.items() if digest}


def _digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def _refuse_users_files(output: Path, files: Collection[str], ours: Collection[str]) -> None:
    theirs = [name for name in files if os.path.lexists(output / name) and name not in ours]
    if theirs:
        raise SettingsError(
            f"The export would overwrite {output / theirs[0]}, which Rollcast did not write or "
            "which has been changed. Move it away, or give another --output."
        )


def _about_the_folder(
    output: Path, files: Mapping[str, bytes], earlier: Mapping[str, Any], ours: Mapping[str, str]
) -> bytes:
    """Returns the one policy.json of all formats in a folder, which must be of one policy."""
    about = json.loads(files[exported.ABOUT_FILE])
    forms = set(map(_form_of, files))
    kept = {name: digest for name, digest in ours.items() if _form_of(name) not in forms}
    if kept and earlier.get("env_steps") != about["env_steps"]:
        raise SettingsError(
            f"{output / _form_of(min(kept))} is the policy at step {earlier.get('env_steps')}, and "
            f"this is the one at {about['env_steps']}. Remove it, or give another --output."
        )
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    del digests[exported.ABOUT_FILE]
    merged = {**(earlier if kept else {}), **about, _DIGESTS: kept | digests}
    return f"{json.dumps(merged, indent=2)}\n".encode()


def _form_of(name: str) -> str:
    """Returns the file or the SavedModel that this is, or is part of."""
    before, in_model, _ = name.partition(f"{exported.SAVED_MODEL}/")
    return before + in_model.rstrip("/")


def _stored(
    exporter: RunExporter, directory: RunDirectory, which: str | None
) -> tuple[Vector, dict[str, Any]]:
    folders = {"best": directory.best_model, "final": directory.policy}
    for folder in [folders[which]] if which else folders.values():
        # A live run may replace its best model while that is read.
        while about := exported.read_export(folder, exported.ABOUT_FILE):
            weights = exporter.weights_of(whole_folder(folder))
            if exported.read_export(folder, exported.ABOUT_FILE) == about:
                facts = json.loads(about)
                return weights, {n: facts[n] for n in _FACTS if n in facts}
    raise SettingsError(
        f"{directory.root} holds no {which or 'exported'} policy. --which=STEP takes a checkpoint."
    )


def _write(output: Path, files: Mapping[str, bytes], ours: Collection[str]) -> list[str]:
    """Leaves the folder's other files alone, those of other formats included."""
    output.mkdir(parents=True, exist_ok=True)
    forms = sorted(set(map(_form_of, files)))
    for killed in output.glob(f"{_DRAFT_PREFIX}*{PARTIAL_SUFFIX}"):
        remove_path(killed)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, _DRAFT_PREFIX, output) as draft:
        for name, content in files.items():
            Path(draft, name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(Path(draft, name), content)
        # In this order, a kill leaves no file that policy.json does not vouch for.
        for name in ours:
            if _form_of(name) in forms and ".." not in name.split("/"):
                (output / name).unlink()
        for name in sorted(files, key=lambda name: name != exported.ABOUT_FILE):
            (output / name).parent.mkdir(parents=True, exist_ok=True)
            Path(draft, name).replace(output / name)
    return forms
