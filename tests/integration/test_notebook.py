"""A real Jupyter kernel, which brings a newer typing-extensions than TF-Agents pins."""

import os
import sys

import pytest

from tests.support.commands import ROOT

CELL = """
import distributed, importlib.metadata
result = distributed.train("run", env="CartPole-v1", total_timesteps=4096, eval_freq=2048,
                           collectors=1, gin_bindings="Evaluation.video = False")
print("typing-extensions", importlib.metadata.version("typing-extensions"))
print(result.state, distributed.evaluate("run", which="final").fitness == result.fitness)
print("action", distributed.load_policy("run")([0, 0, 0, 0]) in (0, 1))
"""
CLIENT = """
import sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=120)
reply = client.execute_interactive(sys.argv[1], timeout=240)
manager.shutdown_kernel()
sys.exit(reply["content"]["status"] != "ok")
"""


def test_a_notebook_trains_exports_and_evaluates(desk):
    packages = os.environ.get("ROLLCAST_TEST_NOTEBOOK") or pytest.skip("Run scripts/test.")
    variables = {"PYTHONPATH": f"{packages}:{ROOT}", "HOME": str(desk.folder)}
    output = desk.execute(sys.executable, "-c", CLIENT, CELL, variables=variables)
    assert "typing-extensions 4.5" not in output
    assert "finished True\naction True" in output
    assert desk.missing_files() == ["videos/step-*.mp4"]
