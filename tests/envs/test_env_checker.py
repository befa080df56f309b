import signal

import numpy as np
import pytest
from gymnasium import spaces

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env, Policy
from distributed.envs.checker import check_env
from distributed.envs.spec.interpretation import interpreted
from tests.support import odd_envs
from tests.support.known_answers import ACTIONS, OBSERVATIONS, Cue

ODD = "tests.support.odd_envs"
CUE = "tests.support.known_answers:Cue"


@pytest.fixture
def release_hung_environments():
    odd_envs.RELEASE.clear()
    yield
    odd_envs.RELEASE.set()


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_every_kind_of_space_passes(observation, action):
    mask = None if action == "box" else "info"
    kwargs = {"observation": observation, "action": action, "mask": mask, "length": 3}
    spec = check_env(Env(id=CUE, kwargs=kwargs))
    assert (spec.action.kind, spec.masked) == (action, bool(mask))
    assert interpreted(spec, Policy()).has_images == (
        observation in ("image_hwc", "image_chw", "dict")
    )


@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_the_known_answer_can_be_read_from_the_observation(observation, action):
    env = Cue(observation, action, mask=None if action == "box" else "method", length=30)
    seen, answers, total = env.reset(seed=0)[0], {}, 0
    for _ in range(30):
        assert env.observation_space.contains(seen)
        key = spaces.flatten(env.observation_space, seen).tobytes()
        seen, reward, *_ = env.step(answers.setdefault(key, env.right_action))
        total += reward
    assert (total, len(answers)) == (30, 3)


def test_an_unbounded_action_space_is_sampled():
    space = spaces.Box(np.float32([-np.inf, 5, -np.inf]), np.float32([np.inf, np.inf, -5]))
    spec = check_env(Env(id=f"{ODD}:Scripted", kwargs={"action_space": space}))
    assert spec.action.low == (-np.inf, 5, -np.inf)


def test_workers_give_the_same_spec():
    kwargs = {"observation": "dict", "mask": "method"}
    assert check_env(Env(id=CUE, kwargs=kwargs, workers=3)) == check_env(Env(id=CUE, kwargs=kwargs))


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Scripted", {"first": [0, np.nan]}, r"reset\(\) gave a NaN.*'observation'"),
        ("Scripted", {"observation": [np.inf, 0], "terminated": True}, r"step\(\) gave a NaN"),
        ("Scripted", {"observation": [1, 2, 3]}, r"'observation' has the shape \(3,\)"),
        ("Scripted", {"reward": np.inf}, "reward inf"),
        ("Scripted", {"reward": [1, 2]}, "single number"),
        (
            "Scripted",
            {"observation_space": spaces.Discrete(3), "first": 0, "observation": 3},
            "gave 3 in the field 'observation', whose space runs from 0 to 2",
        ),
        ("HalfPorted", {}, "must return .observation, reward, terminated, truncated, info."),
        ("Failing", {}, r"(?s)odd_envs\.py.*gearbox"),
        ("Failing", {"exits": True}, "tried to end the process"),
    ],
)
def test_a_faulty_environment_is_refused(name, kwargs, message):
    with pytest.raises(SettingsError, match=message):
        check_env(Env(id=f"{ODD}:{name}", kwargs=kwargs))


@pytest.mark.usefixtures("release_hung_environments")
@pytest.mark.parametrize("name", ["Hanging", "NeedsMainThread"])
@pytest.mark.parametrize(
    ("stage", "setting"),
    [("make", "start_timeout_s"), ("step", "step_timeout_s"), ("close", "step_timeout_s")],
)
def test_a_hang_ends_at_its_deadline(name, stage, setting):
    with pytest.raises(SettingsError, match=f"took over 0.2 s.*Env.{setting}"):
        check_env(Env(id=f"{ODD}:{name}", kwargs={"stage": stage}, **{setting: 0.2}))


def test_an_environment_that_needs_the_main_thread_gets_it():
    handler = signal.getsignal(signal.SIGALRM)
    assert check_env(Env(id=f"{ODD}:NeedsMainThread")).action.choices == (2,)
    assert signal.getsignal(signal.SIGALRM) is handler
