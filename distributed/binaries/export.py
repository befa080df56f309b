"""Exports a run's best or final policy, or a checkpoint's, and checks it against the network.

Examples:
  rollcast export --run_id=first --output=exported
  rollcast export --root_dir=results/first --which=final --format=tflite --output=mobile

The check steps the run's own environment, unless you give another.
"""

from distributed.binaries.common import flag_values, shared_flags
from distributed.binaries.common.entry_point import run_binary
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.loading import load_config
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.user_code import absolute_path
from distributed.process.startup import prepare_tensorflow
from distributed.storage.atomic_files import unwritable_part
from distributed.storage.checkpoints import WHICH_DOC, checkpoint_at, parse_which

_CONFIG = shared_flags.ConfigFlags(
    listed={name: each.doc for name, each in SHORTHANDS.items() if each.section == "Env"}
)
_ROOT = shared_flags.RootFlag()
_WHICH = flag_values.DEFINE_string("which", None, WHICH_DOC)
_FORMAT = flag_values.DEFINE_enum(
    "format", None, ["onnx", "saved_model", "tflite"], "By default, ONNX and a SavedModel."
)
_OUTPUT = flag_values.DEFINE_string("output", None, "The folder to write to.")


def main() -> None:
    directory = _ROOT.directory()
    which = parse_which(_WHICH.value)
    directory.described()
    if not _OUTPUT.value:
        raise SettingsError("--output is required. Give it a folder.")
    output = absolute_path(_OUTPUT.value)
    for own in (directory.policy, directory.best_model, directory.checkpoints):
        if output.resolve().is_relative_to(own.resolve()):
            raise SettingsError(f"--output must be outside {own}, which the run writes itself.")
    if nearest := unwritable_part(output):
        raise SettingsError(f"Cannot write to --output: {nearest} is no writable folder.")
    if isinstance(which, int):
        checkpoint_at(directory, which)
    config = load_config(_CONFIG.sources().over(directory.config))
    config.require_env()
    apply_user_gin(config.user_gin)
    prepare_tensorflow()
    from distributed.roles.export_job import export_policy

    names = export_policy(config, directory, which, _FORMAT.value, output)
    print(f"Wrote {', '.join(names)} in {output}.")


if __name__ == "__main__":
    run_binary(main)
