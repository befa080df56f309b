"""Sets TensorFlow up as a role does, without passing that on to other tests' processes."""

import contextlib
import os
from unittest import mock

from distributed.process.startup import hide_accelerators, prepare_tensorflow

with mock.patch.dict(os.environ):
    prepare_tensorflow(convolutions=True)
    hide_accelerators()
    from distributed.algorithms.devices.strategy import use_threads

    with contextlib.suppress(RuntimeError):  # Another test module has started TensorFlow.
        use_threads(1)
