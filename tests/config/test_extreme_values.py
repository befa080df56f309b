"""Values that are too deep or too large get one line, and no traceback."""

import pytest

from distributed.api.sweeps.search_space import read_search
from distributed.config.errors import SettingsError


def nested(depth):
    return "[" * depth + "]" * depth


@pytest.mark.parametrize("depth", [60, 150, 400, 900, 5_000])
def test_deep_nesting_is_refused_however_it_is_given(load, depth):
    deep = nested(depth)
    for read in (
        lambda: load(env_kwargs=f'{{"a": {deep}}}'),
        lambda: load(policy_kwargs=f"{{'net_arch': {deep}}}"),
        lambda: load(f"Env.kwargs = {{'a': {deep}}}"),
        lambda: load(f"DEEP = {deep}\nEnv.kwargs = {{'a': %DEEP}}"),
        lambda: load(f"import tests.support.configurables\nleaf.x = {deep}"),
        lambda: read_search(f'{{"env_kwargs.a": {deep}}}'),
    ):
        with pytest.raises(SettingsError):
            read()


def test_a_value_that_holds_itself_is_refused(load):
    endless = {}
    endless["a"] = endless["b"] = endless
    with pytest.raises(SettingsError, match="nested more than 50"):
        load(env_kwargs=endless)


@pytest.mark.parametrize("text", ["'1+'", "3", "'open()'"])
def test_a_literal_that_is_none_is_refused(load, text):
    with pytest.raises(SettingsError, match="__literal__ takes"):
        load(f"Env.kwargs = {{'a': {{'__literal__': {text}}}}}")


@pytest.mark.parametrize(
    "values",
    [
        {"low": -1e308, "high": 1e308, "step": 1e-300},
        {"low": -1e308, "high": 1e308},
        {"low": 0.0, "high": 1e30, "step": 1e-300},
        {"low": 0, "high": 10**400},
    ],
)
def test_a_range_that_overflows_is_refused(values):
    with pytest.raises(SettingsError, match=r"a range takes|too many to count"):
        read_search({"learning_rate": values})
