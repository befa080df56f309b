"""Which of the user's modules and bindings a collector loads."""

import json
import subprocess
import sys

import pytest

from tests.support.commands import ROOT

MODULES = {
    "net.py": "import gin, tensorflow\n@gin.configurable\ndef Net(spec, width=1): ...",
    "maze.py": """
import gin, gymnasium
@gin.configurable
def Maze(size=1):
    return gymnasium.make("CartPole-v1")
""",
    "everything.py": "from net import Net\nimport maze",
    "registers.py": "import gymnasium, net\ngymnasium.register('Own-v0', 'maze:Maze')",
    "heavy_maze.py": "import net\nfrom maze import Maze",
}
LOAD = """
import json, sys
from distributed.config.gin.loading import Sources
from distributed.roles.collector.light_config import load_light_config
config = load_light_config(Sources(gin_bindings=sys.argv[1:]))
print(json.dumps(["tensorflow" in sys.modules, config.user_gin.splitlines()]))
"""
MAZE = "Env.id = 'maze:Maze'", "Maze.size = 3"
NET = "Policy.encoder = @Net", "Net.width = 2"


@pytest.mark.parametrize(
    ("statements", "is_heavy", "bound"),
    [
        (("import maze", "import net", *MAZE, *NET), False, ["Maze.size = 3"]),
        (("import everything", *MAZE, *NET), False, ["Maze.size = 3"]),
        (("import maze", "import elsewhere", *MAZE, *NET), False, ["Maze.size = 3"]),
        (("import tensorflow as tf", "Policy.activation_fn = @tf.nn.relu"), False, []),
        (("import registers", "Env.id = 'Own-v0'", *NET), True, ["Net.width = 2"]),
        (("import net", "Env.id = 'heavy_maze:Maze'", *NET), True, ["Net.width = 2"]),
    ],
)
def test_tensorflow_is_loaded_only_for_the_environment(tmp_path, statements, is_heavy, bound):
    for name, source in MODULES.items():
        (tmp_path / name).write_text(source)
    command = [sys.executable, "-c", LOAD, *statements]
    output = subprocess.check_output(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)})
    has_tensorflow, lines = json.loads(output)
    assert (has_tensorflow, [line for line in lines if " = " in line]) == (is_heavy, bound)


def test_a_missing_module_that_no_network_accounts_for_is_refused(tmp_path):
    command = [sys.executable, "-c", LOAD, "import mazz", "Env.id = 'CartPole-v1'"]
    done = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(ROOT)}, capture_output=True)
    assert b"Cannot import mazz" in done.stderr
