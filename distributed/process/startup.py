"""What a process settles as it starts: its output, and which devices TensorFlow may find."""

import errno
import importlib.util
import io
import logging
import os
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from distributed.config.errors import SettingsError
from distributed.config.user_code import TENSORFLOW_LOG_LEVEL
from distributed.process.installation import SERVER_PYTHON, has_reverb, has_tpu_build, server_python

LEGACY_KERAS = "TF_USE_LEGACY_KERAS"
_LOADS_LIBTPU = "TPU_LOAD_LIBRARY"
# TensorFlow opens this, or else any libtpu.so that it finds, even where it is not to start it.
_TPU_LIBRARY = "TPU_LIBRARY_PATH"
_LEARNERS_LIBRARY = "ROLLCAST_LIBTPU"
_TPU_PLUGIN = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"
# Only this log names a CUDA library that is missing.
_GPU_LOG = {TENSORFLOW_LOG_LEVEL: "0", "TF_CPP_VMODULE": "dso_loader=1"}
_log = logging.getLogger(__name__)


def ignore_closed_pipes() -> None:
    """Discards output once its reader, such as `head` or a terminal, has left."""
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) is not None:
            old.flush()
            raw = _Output(old.fileno(), "w", closefd=False)
            new = io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, old.errors, None, True)
            setattr(sys, name, new)


class _Output(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(content)


def import_variables() -> dict[str, str]:
    """Returns those that are needed before a gin file is read, whose modules may use TensorFlow."""
    variables = {
        # Beside typing-extensions 4.6 or later, wrapt's C proxies break the saving of a SavedModel.
        "WRAPT_DISABLE_EXTENSIONS": "1",
        "TF_FORCE_GPU_ALLOW_GROWTH": os.getenv("TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    }
    if _has_current_tensorflow():  # TF-Agents needs Keras 2.
        variables[LEGACY_KERAS] = "1"
    if has_tpu_build():  # Whichever process loads libtpu first locks the learner out of the TPU.
        variables |= {_LOADS_LIBTPU: "0", _TPU_PLUGIN: "", _TPU_LIBRARY: os.devnull}
        if (given := os.getenv(_TPU_LIBRARY, os.devnull)) != os.devnull:
            variables[_LEARNERS_LIBRARY] = given
    return variables


def prepare_imports() -> None:
    """Readies this process for modules that import TensorFlow, without importing it."""
    os.environ.update(import_variables())
    _adapt_tensorflow()


def _adapt_tensorflow() -> None:
    if _has_current_tensorflow():
        from distributed.process.current_tensorflow import adapt_on_import

        adapt_on_import()


def _has_current_tensorflow() -> bool:
    return importlib.util.find_spec("tf_keras") is not None and not has_reverb()


def tensorflow_variables(*, convolutions: bool, use_gpu: bool = False) -> dict[str, str]:
    """Returns the environment variables that the user has not set already."""
    wanted = {
        TENSORFLOW_LOG_LEVEL: "3",
        # oneDNN more than doubles the speed of convolutions, and slows small matrices.
        "TF_ENABLE_ONEDNN_OPTS": str(int(convolutions)),
        "OPENBLAS_NUM_THREADS": "1",
        **import_variables(),
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    if use_gpu:
        wanted |= _GPU_LOG
    return {name: value for name, value in wanted.items() if name not in os.environ}


def collector_variables() -> dict[str, str]:
    """Returns those that keep an environment's own TensorFlow from taking every core."""
    wanted = {
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
    }
    unset = {name: value for name, value in wanted.items() if name not in os.environ}
    return tensorflow_variables(convolutions=False) | unset


def prepare_tensorflow(*, convolutions: bool = False, use_gpu: bool = False) -> None:
    os.environ.update(tensorflow_variables(convolutions=convolutions, use_gpu=use_gpu))
    _adapt_tensorflow()


def log_gpu_libraries() -> None:
    """Has TensorFlow log its search for CUDA, even if a module of the user's imports it first."""
    for name, value in _GPU_LOG.items():
        os.environ.setdefault(name, value)


def hide_accelerators() -> None:
    """Keeps TensorFlow on the CPU from its import on. Other libraries still find the GPUs."""
    import wrapt  # Only now, since it reads one of `import_variables`.

    wrapt.register_post_import_hook(_hide_accelerators, "tensorflow")


def _hide_accelerators(tensorflow: Any) -> None:
    try:
        tensorflow.config.set_visible_devices([], "GPU")
    except RuntimeError as error:  # In a collector, the environment has come first.
        _log.info("TensorFlow has started already, and keeps its GPUs: %s", error)


def claim_tpu() -> None:
    """Has the import of TensorFlow load libtpu, in this process and in none that it starts."""
    package = importlib.util.find_spec("libtpu")
    packaged = package and os.path.join(os.path.dirname(str(package.origin)), "libtpu.so")
    library = os.getenv(_LEARNERS_LIBRARY) or packaged
    if not (library and has_tpu_build()):
        raise SettingsError(
            "A TPU needs tensorflow-tpu and libtpu. Use the image `tpu`, or install "
            "requirements/tpu.txt."
        )
    os.environ.update({_LOADS_LIBTPU: "1", _TPU_LIBRARY: library})
    # From the v5e on, a TPU has only the PJRT runtime, which TensorFlow takes as a plugin.
    os.environ.update({_TPU_PLUGIN: library, "NEXT_PLUGGABLE_DEVICE_USE_C_API": "true"})
    import wrapt

    wrapt.register_post_import_hook(lambda _: os.environ.update(import_variables()), "tensorflow")


def hand_over_to_server_python(binary: str) -> NoReturn:
    """Replaces this process with the same server under the Python that has Reverb."""
    python = server_python()
    ours = SERVER_PYTHON, LEGACY_KERAS
    start_again(python, binary, {k: v for k, v in os.environ.items() if k not in ours})


def start_again(python: str, binary: str, environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process with a new one of the binary, which has the same flags."""
    command = [python, "-uP", "-m", f"distributed.binaries.{binary}", *sys.argv[1:]]
    os.execve(python, command, environment)
