"""Provides what tests need to run an environment outside this interpreter."""

import os
import pathlib
import subprocess

import pytest

C_EXAMPLE = pathlib.Path(__file__).parents[2] / "examples" / "c_simulator" / "chase.c"
C_EXAMPLE_RANDOM_RETURN = 10
C_EXAMPLE_BEST_RETURN = 20


def build_c_example(folder):
    """Compiles the C example into `folder`, and returns the program's path as text."""
    program = os.path.join(folder, "chase")
    flags = ["-std=c11", "-O1", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *flags, "-o", program, C_EXAMPLE], check=True, timeout=120)
    return program


def other_python():
    """Returns a Python 3.13 with NumPy 2 and the newest Gymnasium, or skips the test."""
    python = os.environ.get("ROLLCAST_TEST_PYTHON")
    if not python:
        pytest.skip("Set ROLLCAST_TEST_PYTHON to a Python 3.13 that has NumPy 2 and Gymnasium.")
    return os.path.abspath(python)
