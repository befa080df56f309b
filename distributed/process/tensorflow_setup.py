"""What must be settled before TensorFlow is imported."""

import contextlib
import importlib
import io
import os

# Beside typing-extensions 4.6 or later, wrapt's C proxies break the saving of a SavedModel.
BEFORE_ANY_IMPORT = {"WRAPT_DISABLE_EXTENSIONS": "1"}
"""Needed even before a gin file is read, since the modules that it names may import TensorFlow."""


def tensorflow_variables(*, convolutions: bool, use_gpu: bool = False) -> dict[str, str]:
    """Returns the environment variables that the user has not set already."""
    wanted = {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        # oneDNN more than doubles the speed of convolutions, and slows small matrices.
        "TF_ENABLE_ONEDNN_OPTS": str(int(convolutions)),
        # After a reconnection, the default engine of Reverb's gRPC may stop polling a socket.
        "GRPC_POLL_STRATEGY": "epoll1",
        "OPENBLAS_NUM_THREADS": "1",
        **BEFORE_ANY_IMPORT,
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    if use_gpu:  # Only this log names a CUDA library that is missing.
        wanted |= {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    return {name: value for name, value in wanted.items() if name not in os.environ}


def prepare_tensorflow(*, convolutions: bool = False, use_gpu: bool = False) -> None:
    os.environ.update(tensorflow_variables(convolutions=convolutions, use_gpu=use_gpu))
    # TF-Agents imports the old Gym, which prints advice that does not apply here.
    with contextlib.redirect_stderr(io.StringIO()):
        importlib.import_module("gym")
