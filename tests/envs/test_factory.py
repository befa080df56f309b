import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.adapters.old_gym import layers_of
from distributed.envs.make.factory import make_env

ODD = "tests.support.odd_envs"
OLD = "tests.support.old_gym_envs"
CONSTANT = "tests.support.known_answers:Constant"


def play(env, action):
    """Returns the length, the return and the two ending flags of one episode."""
    env.reset(seed=0)
    length = total = 0
    while True:
        _, reward, terminated, truncated, _ = env.step(action)
        length, total = length + 1, total + reward
        if terminated or truncated:
            return length, total, terminated, truncated


def run_python(code, folder=".", **variables):
    """Returns what a fresh process with no display prints."""
    environment = {k: v for k, v in os.environ.items() if "DISPLAY" not in k and "SDL" not in k}
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=environment | {"PYTHONPATH": os.getcwd()} | variables,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


IMPORTS = """
from distributed.envs.make.factory import make_env
from distributed.config.settings.shared import Env
"""


@pytest.mark.parametrize("env_id", ["CartPole-v1", "CartPole", "gymnasium.envs:CartPole-v1"])
def test_an_id_gives_what_gymnasium_gives_without_its_checkers(env_id):
    env, reference = make_env(Env(id=env_id)), gymnasium.make("CartPole-v1")
    assert play(env, 1) == play(reference, 1)
    assert (env.spec.id, env.spec.max_episode_steps) == ("CartPole-v1", 500)
    assert [type(layer).__name__ for layer in layers_of(env)] == ["TimeLimit", "CartPoleEnv"]


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        (Env(id="Pendulum-v1"), 200),
        (Env(id="Pendulum-v1", max_episode_steps=250), 250),
        (Env(id="Pendulum-v1", kwargs={"max_episode_steps": 5}), 5),
        (Env(id=CONSTANT, kwargs={"action": "box"}, max_episode_steps=3), 3),
    ],
)
def test_the_time_limit_truncates(settings, length):
    env = make_env(settings)
    steps, _, terminated, truncated = play(env, env.action_space.low)
    assert (steps, terminated, truncated) == (length, False, True)


def test_wrappers_apply_innermost_first():
    env = make_env(Env(id=CONSTANT, wrappers=[(f"{ODD}:add", {"amount": 2}), f"{ODD}:double"]))
    assert play(env, 0)[1] == 10 * (1 + 2) * 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Env(), "No environment is set"),
        (Env(id="Cartpole-v1"), "Did you mean CartPole-v1"),
        (Env(id="LunarLander-v2"), "retired. Use LunarLander-v3"),
        (Env(id="HalfCheetah-v3"), "retired. Use HalfCheetah-v5"),
        (Env(id="CartPole-v7"), "does not exist. Use CartPole-v1"),
        (Env(id="no_such_module:Env"), "Cannot import no_such_module"),
        (Env(id=f"{ODD}:Thrity"), "Did you mean Thrifty"),
        (Env(id=f"{ODD}:RELEASE"), "a class or a function"),
        (Env(id="os:getcwd"), "has no observation_space"),
        (Env(id="gymnasium:make_vec", kwargs={"id": "CartPole-v1", "num_envs": 2}), "num_envs"),
        (Env(id="Pendulum-v1", kwargs={"rendermode": 1}), "Did you mean render_mode.*: .*, g"),
        (Env(id=CONSTANT, wrappers=[f"{ODD}:add"]), "Env.wrappers.*'amount'"),
        (Env(id=f"{ODD}:Failing", kwargs={"stage": "make"}), r"(?s)odd_envs\.py.*gearbox"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(SettingsError, match=message):
        make_env(settings)


def test_a_missing_package_names_its_extra():
    printed = run_python(
        IMPORTS
        + """
import sys
sys.modules.update(Box2D=None, mujoco=None, ale_py=None)
for env_id in ("LunarLander-v3", "Hopper-v5", "ALE/Pong-v5", "PongNoFrameskip-v4"):
    try:
        make_env(Env(id=env_id))
    except ValueError as error:
        print(str(error).split()[-1])
"""
    )
    assert printed.split() == [f'".[{x}]"' for x in ("box2d", "mujoco", "atari", "atari")]


@pytest.mark.parametrize(
    "package",
    [
        "raise RuntimeError('A dependency is missing.')",
        "import gymnasium\n"
        "gymnasium.register('HalfCheetah-v3', 'gymnasium_robotics.envs.mujoco.cheetah:Env')",
    ],
)
def test_another_package_of_tasks_does_not_hide_the_advice(package, tmp_path):
    (tmp_path / "gymnasium_robotics.py").write_text(package)
    printed = run_python(
        IMPORTS
        + f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
for env_id in ("Cartpole-v1", "HalfCheetah-v3"):
    try:
        make_env(Env(id=env_id))
    except ValueError as error:
        print(error)
"""
    )
    assert "Did you mean CartPole-v1" in printed
    assert "retired. Use HalfCheetah-v5" in printed


def test_atari_ids_register_themselves():
    pytest.importorskip("ale_py")
    code = IMPORTS + "print(make_env(Env(id='PongNoFrameskip-v4')).action_space)"
    assert run_python(code) == "Discrete(6)\n"


def test_rendering_needs_no_display_and_leaves_signals_alone():
    printed = run_python(
        IMPORTS
        + """
import signal
env = make_env(Env(id="FrozenLake-v1"), render=True)
env.reset()
shape = env.render().shape
caught = next(line for line in open("/proc/self/status") if line.startswith("SigCgt"))
print(shape, int(caught.split()[1], 16) >> (signal.SIGTERM - 1) & 1)
"""
    )
    assert printed == "(256, 256, 3) 0\n"


def test_mujoco_without_opengl_renders_none_and_writes_no_log(tmp_path):
    pytest.importorskip("mujoco")
    code = "env = make_env(Env(id='HalfCheetah-v5'), render=True); env.reset(); print(env.render())"
    assert run_python(IMPORTS + code, tmp_path, MUJOCO_GL="glfw") == "None\n"
    assert not list(tmp_path.iterdir())


def test_an_environment_that_takes_no_render_mode_is_made_without():
    assert make_env(Env(id=CONSTANT), render=True).render_mode is None


def test_an_old_gym_environment_gets_the_current_api():
    env = make_env(Env(id=f"{OLD}:Walk-v0"), render=True)
    assert isinstance(env, gymnasium.Env)
    assert isinstance(env.observation_space[1], gymnasium.spaces.Dict)
    assert env.reset(seed=42) == ((42, {"steps": [0]}), {})
    assert play(env, 0) == (4, 4, False, True)
    assert play(env, 1) == (1, 1, True, False)
    np.testing.assert_array_equal(env.render(), np.full((4, 4, 3), 7))


def test_old_wrappers_get_the_old_api_and_later_ones_the_current():
    env = make_env(Env(id=f"{OLD}:Walk-v0", wrappers=[f"{OLD}:Twice", f"{ODD}:double"]))
    assert play(env, 0) == (2, 8, False, True)


def test_the_old_api_is_adapted_on_a_gymnasium_class_too():
    env = make_env(Env(id=f"{ODD}:OldStyle"))
    assert env.reset(seed=9) == (9, {})
    assert [play(env, action)[2:] for action in (0, 1)] == [(True, False), (False, True)]


def test_an_interpreter_with_only_the_old_gym_can_step():
    printed = run_python(
        f"""
import sys
sys.modules["gymnasium"] = None
from distributed.envs.batches.local import LocalBatch
from distributed.config.settings.shared import Env
for settings in Env(id="{OLD}:Walk-v0"), Env(id="CartPole-v1", max_episode_steps=4):
    batch = LocalBatch(settings, 1)
    batch.reset([5])
    for _ in range(4):
        batch.send([0])
        print(int(batch.receive().truncated[0]), end="")
"""
    )
    assert printed == "00010001"
