import subprocess
import sys

import numpy as np
import pytest
from dm_env import specs
from gymnasium import spaces
from tf_agents.specs import ArraySpec, BoundedArraySpec

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.adapters import time_step as array_specs
from distributed.envs.checker import check_env
from distributed.envs.make.factory import make_env
from distributed.envs.spec.observations import leaves_of, mask_in
from tests.support.time_step_envs import DmCue, Seen
from tests.support.transitions import GOES_ON, TERMINATED, TRUNCATED, counted, opened, transitions

DM, PY = "tests.support.time_step_envs", "tests.support.py_environments"
SUITE_GYM = "tf_agents.environments.suite_gym:load"
REPEAT = ("tf_agents.environments.wrappers:ActionRepeat", {"times": 2})
DOUBLE = "tests.support.odd_envs:double"


@pytest.mark.parametrize("module", [DM, PY])
@pytest.mark.parametrize(
    ("discount", "limit", "length", "outcome"),
    [
        (0.0, None, 3, TERMINATED),
        (1.0, None, 3, TRUNCATED),
        (0.5, None, 3, TRUNCATED),
        (0.0, 2, 2, TRUNCATED),
        (0.0, 3, 3, TERMINATED),
        (0.0, 4, 3, TERMINATED),
    ],
)
def test_endings(module, discount, limit, length, outcome):
    settings = Env(id=f"{module}:Counter", kwargs={"discount": discount}, max_episode_steps=limit)
    with opened(settings, 2) as batch:
        assert transitions(batch, 8) == [counted(length, outcome, 8)] * 2


@pytest.mark.parametrize("auto_reset", [False, True])
@pytest.mark.parametrize(("duration", "outcome"), [(2, TRUNCATED), (3, TERMINATED)])
def test_tf_agents_own_time_limit(duration, outcome, auto_reset):
    settings = Env(id=f"{PY}:limited", kwargs={"duration": duration, "auto_reset": auto_reset})
    with opened(settings) as batch:
        assert transitions(batch, 7) == [counted(duration, outcome, 7)]


@pytest.mark.parametrize(
    ("kwargs", "length", "outcome"),
    [
        ({"environment_name": "Pendulum-v1"}, 200, TRUNCATED),  # Gym's limit, with discount 0.
        ({"environment_name": "Pendulum-v1", "max_episode_steps": 5}, 5, TRUNCATED),
        ({"environment_name": "CartPole-v1"}, 11, TERMINATED),
    ],
)
def test_suite_gym(kwargs, length, outcome):
    with opened(Env(id=SUITE_GYM, kwargs=kwargs)) as batch:
        (played,) = transitions(batch, length + 1)
    assert [each[2] for each in played] == [*[GOES_ON] * (length - 1), outcome, GOES_ON]
    assert played[-2][3] != played[-1][0]


def test_the_limit_lies_inside_wrappers_of_both_libraries():
    settings = Env(
        id=f"{PY}:Counter", kwargs={"length": 9}, max_episode_steps=4, wrappers=[REPEAT, DOUBLE]
    )
    with opened(settings) as batch:
        episode = [(0, 2 * (1 + 2), GOES_ON, 2), (2, 2 * (3 + 4), TRUNCATED, 4)]
        assert transitions(batch, 4) == [episode * 2]


def test_info_metrics_come_from_get_info():
    with opened(Env(id=f"{PY}:Counter", kwargs={"length": 1}, info_metrics=["count"])) as batch:
        batch.reset([0])
        batch.send(np.array([1]))
        assert batch.receive().endings[0].metrics == {"count": 1}


def test_a_worker_gives_the_same_transitions():
    with opened(Env(id=f"{DM}:Counter", kwargs={"discount": 1.0}, workers=1), 2) as batch:
        assert transitions(batch, 7) == [counted(3, TRUNCATED, 7)] * 2


@pytest.mark.parametrize("env_id", [f"{DM}:DmCue", f"{PY}:PyCue"])
def test_a_seed_repeats_its_episode(env_id):
    env = make_env(Env(id=env_id))

    def cues(seed):
        env.reset(seed=seed)
        return [env.reset()[0]["cue"].argmax() for _ in range(12)]

    assert cues(1) == cues(1) != cues(2)


def test_an_environment_that_is_made_again_for_a_seed_is_closed():
    env = make_env(Env(id=f"{DM}:Counter"))
    first = env.source
    env.reset(seed=7)
    assert (first.is_closed, env.source.made_with, env.source.is_closed) == (True, 7, False)
    env.close()
    assert env.source.is_closed


def test_a_seed_in_the_kwargs_is_kept():
    env = make_env(Env(id=f"{DM}:Counter", kwargs={"seed": 3}))
    env.reset(seed=7)
    assert env.source.made_with == 3


def test_rendering():
    with opened(Env(id=f"{PY}:PyCue"), render=True) as batch:
        cue = batch.reset([0])["cue"].argmax()
        assert batch.render().sum(axis=(0, 1)).nonzero()[0].tolist() == [cue]
    for module in (DM, PY):
        with opened(Env(id=f"{module}:Counter"), render=True) as batch:
            assert batch.render() is None


def test_a_named_tuple_holds_the_fields_and_the_mask():
    spec = check_env(Env(id=f"{DM}:DmCue"))
    assert [field.name for field in spec.inputs] == ["cue", "action_mask"]
    seen = DmCue(0).reset().observation  # As an exported policy is given it.
    assert leaves_of(spec.observation, seen)["cue"].tolist() == seen.cue.tolist()
    assert mask_in(seen) is seen.action_mask


@pytest.mark.parametrize(
    ("spec", "space"),
    [
        (specs.DiscreteArray(5000), spaces.Discrete(5000)),
        (BoundedArraySpec((), np.int32, 2, 4), spaces.Discrete(3, start=2)),
        (BoundedArraySpec((), np.int32, 0, 5000), spaces.Box(0, 5000, (), np.int32)),
        (BoundedArraySpec((2,), np.float32, 0, np.inf), spaces.Box(0, np.inf, (2,))),
        (ArraySpec((4, 4, 3), np.uint8), spaces.Box(0, 255, (4, 4, 3), np.uint8)),
        (specs.Array((), np.float64), spaces.Box(-np.inf, np.inf, (), np.float64)),
        (
            {"arm": [specs.DiscreteArray(2), Seen(specs.DiscreteArray(3), specs.DiscreteArray(4))]},
            spaces.Dict(
                arm=spaces.Tuple(
                    [
                        spaces.Discrete(2),
                        spaces.Dict(cue=spaces.Discrete(3), action_mask=spaces.Discrete(4)),
                    ]
                )
            ),
        ),
    ],
)
def test_observation_specs(spec, space):
    assert array_specs.observation_space_of(spec) == space


@pytest.mark.parametrize(
    ("spec", "space"),
    [
        (BoundedArraySpec((), np.int32, -2, 16_381), spaces.Discrete(16_384, start=-2)),
        (BoundedArraySpec((2,), np.int8, [1, -1], 3), spaces.MultiDiscrete([3, 5], start=[1, -1])),
        (specs.Array((), bool), spaces.Discrete(2)),
        (specs.BoundedArray((), np.float64, -1, 2), spaces.Box(-1, 2, (), np.float64)),
        (ArraySpec((2,), np.float32), spaces.Box(-np.inf, np.inf, (2,))),
    ],
)
def test_action_specs(spec, space):
    assert array_specs.action_space_of(spec) == space
    action = array_specs.action_converter(spec)(space.sample())
    assert (action.shape, action.dtype) == (spec.shape, spec.dtype)


def test_scalar_floats_and_flags_pass_the_check():
    action = specs.BoundedArray((), np.float64, -1, 2)
    spec = check_env(Env(id=f"{DM}:WithSpecs", kwargs={"action": action}))
    assert (spec.action.kind, spec.action.shape, spec.action.high) == ("box", (), (2,))
    spec = check_env(Env(id=f"{DM}:WithSpecs", kwargs={"action": specs.Array((2,), bool)}))
    assert spec.action.choices == (2, 2)


def with_specs(**kwargs):
    return Env(id=f"{DM}:WithSpecs", kwargs=kwargs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (Env(id=f"{PY}:batched"), "batched PyEnvironment. Return a single one"),
        (Env(id=f"{PY}:in_graph"), "Return the PyEnvironment itself"),
        (Env(id=f"{DM}:NeverLast"), "had no LAST step"),
        (Env(id=f"{PY}:Counter", wrappers=[DOUBLE, REPEAT]), "ActionRepeat.*come first"),
        (Env(id="CartPole-v1", wrappers=[REPEAT]), "ActionRepeat.*of its own kind"),
        (with_specs(observation={"a": specs.Array((), object)}), r"\['a'\] has the type object"),
        (with_specs(observation=specs.Array((-1,), np.float32)), "open shape"),
        (with_specs(observation=[3]), r"observation_spec\(\)\[0\] is 3"),
        (with_specs(action=specs.Array((), np.int8)), "integers without bounds"),
        (with_specs(action=BoundedArraySpec((), np.int64)), "integers without bounds"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(SettingsError, match=message):
        check_env(settings)


def test_only_the_environments_own_library_is_imported():
    code = f"""
import sys
from distributed.envs.checker import check_env
from distributed.config.settings.shared import Env
check_env(Env(id="CartPole-v1"))
assert not {{"dm_env", "distributed.envs.adapters.time_step"}} & set(sys.modules)
check_env(Env(id="{DM}:Counter"))
assert not {{"tensorflow", "tf_agents"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
