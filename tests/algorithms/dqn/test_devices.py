"""Devices and compilation leave an update of DQN or of discrete SAC as it is."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import dqn_on_two_devices


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_update_is_the_same_as_on_one_device(tmp_path):
    path = tmp_path / "results.npz"
    subprocess.run([sys.executable, "-m", dqn_on_two_devices.__name__, path], check=True)
    with np.load(path) as results:
        for name in dqn_on_two_devices.CASES:
            for way in ("two", "xla"):
                found, plain = results[f"{name}, {way}"], results[f"{name}, one"]
                np.testing.assert_allclose(found, plain, 1e-3, 1e-4, err_msg=f"{name}, {way}")
