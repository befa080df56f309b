"""A build's SPACES message becomes the spec that Gymnasium's spaces would, or a clear error."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.envs.spec.spaces import spec_of
from distributed.envs.workers.spaces_message import read_description

BOX = {"kind": "box", "shape": [2]}
CHOICE = {"kind": "discrete", "n": 2}
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("kind"), inner),
    max_leaves=3,
)


def read(**changes):
    message = {"envs": 1, "observation": BOX, "action": CHOICE} | changes
    return read_description(json.dumps(message).encode(), wanted_envs=4)


@pytest.mark.parametrize(
    ("leaf", "space"),
    [
        (BOX, spaces.Box(-np.inf, np.inf, (2,))),
        (BOX | {"dtype": "uint8"}, spaces.Box(0, 255, (2,), np.uint8)),
        (BOX | {"low": [0, None], "high": 1}, spaces.Box(np.float32([0, -np.inf]), 1)),
        (CHOICE | {"start": -1}, spaces.Discrete(2, start=-1)),
        ({"kind": "multi_discrete", "nvec": [2, 5]}, spaces.MultiDiscrete([2, 5])),
        ({"kind": "multi_binary", "n": 3}, spaces.MultiBinary(3)),
    ],
)
def test_a_leaf_means_what_it_does_in_gymnasium(leaf, space):
    assert read(observation=leaf).spec == spec_of(space, spaces.Discrete(2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"envs": 5}, "envs must be a whole number from 1 to 4"),
        ({"render": True}, "Did you mean renders"),
        ({"observation": []}, "empty list"),
        ({"observation": [BOX | {"name": "a"}] * 2}, "name of its own"),
        ({"observation": BOX | {"shape": [10**6] * 2}}, "observation.shape is over"),
        ({"observation": BOX | {"dtype": "object"}}, "observation.dtype"),
        ({"observation": BOX | {"low": [0, 0, 0]}}, "flat list of 2"),
        ({"observation": BOX | {"low": 1, "high": 0}}, "low <= high"),
        ({"action": {"kind": "tuple"}}, "action must be an object with a kind"),
        ({"action": BOX | {"dtype": "int32"}}, "use multi_discrete"),
        ({"action": BOX, "masked": True}, "cannot be masked"),
    ],
)
def test_a_flaw_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        read(**changes)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.sampled_from(
        [(BOX, key) for key in ("kind", "shape", "dtype", "low", "high")]
        + [(CHOICE, key) for key in ("n", "start")]
        + [({"kind": "multi_discrete", "nvec": [2, 3]}, key) for key in ("nvec", "start")]
    ),
    JSON_VALUES,
)
def test_any_value_gives_a_sound_field_or_an_error_that_names_it(place, value):
    leaf, key = place
    try:
        (field,) = read(observation=leaf | {key: value}).spec.observation
    except ValueError as error:
        assert "observation" in str(error)
    else:
        low, high = field.bounds
        assert field.size > 0 and np.all(low <= high)
