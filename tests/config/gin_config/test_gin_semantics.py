"""Gin means what it means in gin."""

import threading

import gin
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import (
    apply_user_gin,
    isolated_user_gin,
    operative_bindings,
    unused_bindings,
)
from distributed.config.gin.loading import Sources, load_config
from distributed.config.values import evaluated
from distributed.launchers.cluster.remote_run import resolve_remote_config
from distributed.storage.operative_config import agent_binding_warnings
from tests.support import configurables

OWN = "tests.support.configurables"
SCOPES = st.sampled_from(["", "", "a/", "b/", "a/b/"])


def values(callables, macros):
    """Later names refer only to earlier ones, so that no value is defined by itself."""
    leaves = st.sampled_from(["1", "-2.5", "'x'", "None", "%Colour.RED", "%LIMIT"])
    if callables:
        leaves |= st.builds("@{}{}()".format, SCOPES, st.sampled_from(callables))
    if macros:
        leaves |= st.sampled_from([f"%{name}" for name in macros])
    return st.recursive(
        leaves,
        lambda inner: (
            st.builds("[{}, {}]".format, inner, inner)
            | st.builds("({},)".format, inner)
            | st.builds("{{'k': {}, (1, 2): {}}}".format, inner, inner)
        ),
        max_leaves=3,
    )


STATEMENTS = st.one_of(
    st.builds(
        "{}{}.{} = {}".format,
        SCOPES,
        st.sampled_from(["leaf", "configurables.leaf"]),
        st.sampled_from("xy"),
        values([], []),
    ),
    st.builds("M = {}".format, values(["leaf"], [])),
    st.builds("N = {}".format, values(["leaf"], ["M"])),
    st.builds("{}branch.{} = {}".format, SCOPES, st.sampled_from("xy"), values(["leaf"], "MN")),
    st.builds("Env.kwargs = {{'v': {}}}".format, values(["leaf", "branch"], "MN")),
    st.builds("Env.wrappers = [@{}branch]".format, SCOPES),
    st.builds("{}leaf.seed = {}".format, SCOPES, st.integers(0, 9)),
    st.builds("Run.seed = {}".format, st.just("%LIMIT") | st.builds("@{}seed()".format, SCOPES)),
)
PREAMBLE = f"""
from tests.support import configurables as own
M = 0
N = 0
Run.seed = %gin.REQUIRED
Run.seed = 0
Env.kwargs = {{}}
Env.wrappers = [@{OWN}.leaf]
"""


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(STATEMENTS, min_size=4, max_size=14))
def test_values_are_those_that_gin_itself_gives(statements):
    text = PREAMBLE + "\n".join(statements)
    try:
        gin.parse_config(text.replace("Env.", "probe.").replace("Run.", "probe."))
        kwargs, (wrapper,), seed = configurables.probe()
        expected = kwargs, wrapper(), seed
        gin.clear_config()

        stored = load_config(Sources(gin_bindings=[text])).to_gin()
        assert gin.config_str() == ""
        config = load_config(Sources(gin_bindings=[stored]))
        assert config.to_gin() == stored

        def resolved():
            return evaluated(config.env.kwargs), config.env.wrappers[0].load()(), config.run.seed

        with isolated_user_gin(config.user_gin):
            assert resolved() == expected
        apply_user_gin(config.user_gin)
        assert resolved() == expected
    finally:
        gin.clear_config()


def test_required_must_be_replaced(load):
    text = "Run.total_timesteps = %gin.REQUIRED\nEnv.kwargs = {'a': %gin.REQUIRED}"
    config = load(text, total_timesteps=4096, env_kwargs={"a": 1})
    assert (config.run.total_timesteps, config.env.kwargs) == (4096, {"a": 1})
    for left in (text, f"import {OWN}\nX = %gin.REQUIRED\nleaf.x = %X"):
        with pytest.raises(SettingsError, match=r"line \d: %gin.REQUIRED is left"):
            load(left)


def test_a_called_reference_names_what_the_call_returns(load):
    config = load(f"import {OWN}\nHooks.fitness_fn = @scorer()\nscorer.weight = 3")
    with isolated_user_gin(config.user_gin):
        assert config.hooks.fitness_fn.load()(2) == 6


def test_runs_in_one_process_each_have_their_own_bindings(load):
    barrier, found = threading.Barrier(2), {}

    def run(weight):
        text = f"import {OWN}\nHooks.fitness_fn = @a/scorer()\na/scorer.weight = {weight}"
        config = load_config(Sources(gin_bindings=[text]))
        with isolated_user_gin(config.user_gin):
            barrier.wait(30)
            found[weight] = config.hooks.fitness_fn.load()(1)
            barrier.wait(30)

    threads = [threading.Thread(target=run, args=(weight,)) for weight in (2, 3)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert (found, gin.config_str()) == ({2: 2, 3: 3}, "")


def test_dynamic_registration_and_aliases(load):
    text = """from __gin__ import dynamic_registration
from tests.support import configurables as own
Env.id = 'CartPole-v1'
Env.wrappers = [@own.undecorated]
own.undecorated.size = @own.leaf()
own.leaf.x = 4
"""
    shipped = resolve_remote_config(Sources(gin_bindings=[text])).statements
    for config in (load(text), load(load(text).to_gin()), load("", *shipped)):
        with isolated_user_gin(config.user_gin):
            assert config.env.wrappers[0].load()()[0] == 4
    aliased = load(f"import {OWN} as own\nEnv.wrappers = [@own.plain]")
    assert aliased.env.wrappers[0].load() is configurables.plain


@pytest.mark.parametrize(("name", "ours"), [("tf.nn.relu", "relu"), ("tf.nn.swish", "silu")])
def test_tensorflows_activations_are_ours(load, name, ours):
    assert load(f"Policy.activation_fn = @{name}").policy.activation_fn == ours


def test_env_kwargs_hold_any_python_literal(load):
    kwargs = {"a": {(0, 1): {3, (4, "x")}, 2: set()}, "b": b"\0", "c": 1 - 2j, "d": [-1e999, ...]}
    assert load(load(env_kwargs=kwargs).to_gin()).env.kwargs == kwargs
    assert load(env_kwargs="{'a': {1, 2}}").env.kwargs == {"a": {1, 2}}


def test_a_binding_is_used_only_if_a_call_took_its_value(load):
    text = f"import {OWN}\nleaf.x = 1\na/leaf.x = 2\nb/leaf.x = 3\nleaf.y = 4\nscorer.weight = 5"
    config = load(text)
    with isolated_user_gin(config.user_gin), gin.config_scope("a"):
        configurables.leaf(y=0)
        used = operative_bindings()
    assert used == {f"a/{OWN}.leaf.x": "2", f"a/{OWN}.leaf.seed": "0"}
    assert unused_bindings(config.user_gin, used) == [
        "leaf.x",
        "b/leaf.x",
        "leaf.y",
        "scorer.weight",
    ]


def test_a_binding_of_tf_agents_own_ppo_is_told_our_name(load):
    binding = "PPOAgent.entropy_regularization = 0.01"
    (warning,) = agent_binding_warnings(load("import tf_agents.agents.ppo.ppo_agent", binding))
    assert "PPOAgent.entropy_regularization has no effect" in warning
    assert "PPO.ent_coef" in warning
    with pytest.raises(SettingsError, match=r"PPO\.ent_coef"):
        load(binding)
