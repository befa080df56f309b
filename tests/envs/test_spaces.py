import functools
import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.config.errors import SettingsError
from distributed.config.settings.shared import Env
from distributed.envs.batches.vector import VectorBatch
from distributed.envs.spec.actions import as_env_action, flat_actions
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.envs.spec.observations import MismatchError, leaves_of, mask_of
from distributed.envs.spec.spaces import spec_of
from tests.support.episodic_envs import Recall

TWO = spaces.Discrete(2)
LEAVES = st.sampled_from(
    [
        spaces.Box(-np.inf, np.inf, (2, 3), np.float64),
        spaces.Box(np.float32([-1, 0]), np.float32([1, np.inf])),
        spaces.Box(0, 255, (4,), np.uint8),
        spaces.Box(0, 1, (), np.float32),
        spaces.Box(0, 1, (2,), bool),
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.MultiBinary([2, 2]),
    ]
)
KEYS = st.sampled_from(["a", "observation", "0", 7])
NESTED = st.recursive(
    LEAVES,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(KEYS, parts, min_size=1).map(lambda d: spaces.Dict(list(d.items())))
    ),
    max_leaves=6,
)


def flattened(value):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in flattened(part)]
    return [value]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(NESTED)
def test_every_leaf_of_a_nested_space_is_found_again_from_the_stored_spec(space):
    spec = spec_of(space, TWO)
    stored = EnvSpec.from_json(json.loads(json.dumps(spec.to_json(), allow_nan=False)))
    space.seed(0)
    sample = space.sample()

    leaves = leaves_of(stored.observation, sample)

    assert stored == spec
    for field, expected in zip(stored.observation, flattened(sample), strict=True):
        np.testing.assert_array_equal(leaves[field.name], np.asarray(expected), strict=True)
        low, high = field.bounds
        assert (low <= np.ravel(expected)).all() and (np.ravel(expected) <= high).all()


def test_fields_are_named_by_their_path():
    space = spaces.Dict(a=spaces.Tuple((TWO, spaces.Dict(b=TWO))), c=TWO)
    assert [field.name for field in spec_of(space, TWO).observation] == ["a/0", "a/1/b", "c"]
    assert [field.name for field in spec_of(TWO, TWO).observation] == ["observation"]


@pytest.mark.parametrize(
    ("space", "kind", "low", "high"),
    [
        (spaces.Discrete(3, start=-1), "discrete", (-1,), (1,)),
        (spaces.MultiDiscrete([2, 4], start=[1, 0]), "multi_discrete", (1, 0), (2, 3)),
        (spaces.MultiBinary(3), "multi_binary", (0,), (1,)),
        (spaces.Box(-np.inf, np.inf, (2,)), "box", (-np.inf,), (np.inf,)),
        (spaces.Box(-2, 2, (2,), np.int32), "multi_discrete", (-2,), (2,)),
    ],
)
def test_actions_keep_their_bounds(space, kind, low, high):
    action = spec_of(TWO, space).action
    assert (action.kind, action.shape, action.low, action.high) == (kind, space.shape, low, high)


@pytest.mark.parametrize(
    ("observation", "action", "message"),
    [
        (spaces.Dict(a=spaces.Dict(note=spaces.Text(5))), TWO, "'a/note' is a Text"),
        (spaces.Tuple((TWO, spaces.Sequence(TWO))), TWO, "'1' is a Sequence"),
        (spaces.Graph(TWO, None), TWO, "observation space is a Graph"),
        (spaces.Dict({"a/b": TWO, "a": spaces.Dict(b=TWO)}), TWO, "path 'a/b'"),
        (spaces.Dict([(1, TWO), ("1", TWO)]), TWO, "path '1'"),
        (spaces.Dict(action_mask=TWO), TWO, "nothing but action_mask"),
        (spaces.Dict(a=spaces.Dict()), TWO, "'a' is an empty Dict"),
        (spaces.Box(0, 1, (0,)), TWO, "empty shape"),
        (TWO, spaces.Dict(a=spaces.Tuple([spaces.Text(5)])), "action field 'a/0' is a Text"),
        (TWO, spaces.Tuple(()), "action space is an empty Tuple"),
        (TWO, spaces.Dict({(1, 2): TWO}), "text or a whole number"),
        (TWO, spaces.Dict({"a/b": TWO, "a": spaces.Dict(b=TWO)}), "action have the path 'a/b'"),
        (TWO, spaces.Box(0, 10**6, (1,), np.int64), "too many whole numbers"),
    ],
)
def test_unsupported_spaces_are_refused_by_name(observation, action, message):
    with pytest.raises(SettingsError, match=message):
        spec_of(observation, action)


PIXELS = (Field("eye/left", "box", (2,), "uint8", (0,), (255,)),)


def test_a_cast_that_loses_nothing_is_made():
    leaves = leaves_of(PIXELS, {"eye": {"left": [3.0, 255.0]}})
    np.testing.assert_array_equal(leaves["eye/left"], np.uint8([3, 255]), strict=True)


@pytest.mark.parametrize(
    ("eye", "message"),
    [
        ({"left": [0.5, 1.0]}, "holds 0.5"),
        ({"left": [1, 256]}, "holds 256"),
        ({"left": [1, np.nan]}, "holds nan"),
        ({"left": [1]}, r"shape \(1,\), but its space has \(2,\)"),
        ({"left": [1, [2]]}, "holds numbers"),
        ({"left": None}, "is None"),
        ({"right": [1, 2]}, "has no field"),
        (3, "has no field"),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(eye, message):
    with pytest.raises(MismatchError, match=message) as caught:
        leaves_of(PIXELS, {"eye": eye})
    assert "'eye/left'" in str(caught.value)


@pytest.mark.parametrize("mask", [[1, 0, 0, 1, 1], (np.int8([1, 0]), np.int8([0, 1, 1]))])
def test_a_mask_may_be_flat_or_in_parts(mask):
    assert mask_of(
        Field("action", "multi_discrete", (2,), "int64", (0,), (1, 2)), mask
    ).tolist() == [True, False, False, True, True]


def test_reading_observations_imports_no_environment_library():
    code = "import sys, distributed.envs.spec.observations; sys.exit('gymnasium' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0


NESTED = spaces.Dict(move=spaces.Box(-1, 1, (2,)), use=spaces.Tuple((TWO, spaces.Dict(on=TWO))))


@pytest.mark.parametrize(
    ("mask", "flags"),
    [
        ([1, 0, 0, 1], [1, 0, 0, 1]),
        ({"use": ([1, 0], {"on": [0, 1]}), "move": None}, [1, 0, 0, 1]),
        ({"use": (None, {"on": [0, 1]})}, [1, 1, 0, 1]),
        ({"use": ([1, 0], {"of": [0, 1]})}, None),
        ({"use": {0: [1, 0], 1: None}}, None),
        ({"use": ([1, 0],)}, None),
        ({"use": ([1, 0, 1], None)}, None),
        ({"move": [1, 0]}, None),
        ({"use": None, "move": None}, [1, 1, 1, 1]),
        ({}, [1, 1, 1, 1]),
    ],
)
def test_a_composite_actions_mask_is_flat_or_nested_exactly_as_it_is(mask, flags):
    action = spec_of(TWO, NESTED).action
    if flags:
        assert mask_of(action, mask).tolist() == flags
    else:
        with pytest.raises(MismatchError, match="action_mask"):
            mask_of(action, mask)


def test_a_composite_action_survives_json_and_its_flat_form():
    spec = spec_of(TWO, NESTED)
    action = EnvSpec.from_json(json.loads(json.dumps(spec.to_json()))).action
    assert action == spec.action
    leaves = {"move": np.float32([[0.1, -1]]), "use/0": [1], "use/1/on": [0]}
    taken = as_env_action(action, flat_actions(action, leaves)[0])
    assert NESTED.contains(taken)
    assert (taken["use"], taken["move"].tolist()) == ((1, {"on": 0}), leaves["move"][0].tolist())


def test_a_vector_environment_takes_composite_actions():
    make = functools.partial(Recall, delay=0, composite=True)
    spec = spec_of(make().observation_space, make().action_space)
    batch = VectorBatch(Env(id="recall"), gymnasium.vector.SyncVectorEnv([make] * 3), spec)
    cue = batch.reset([0, 1, 2])["observation"].argmax(1)
    right = {"aim": cue + 1, "the tool/0": cue + 2, "the tool/1": cue % 2}
    batch.send(flat_actions(spec.action, right))
    assert batch.receive().reward.tolist() == [1, 1, 1]
