"""Gin files, bindings and shorthands become one config."""

import os
import subprocess
import sys

import gin
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from distributed.config.credentials import hide_credentials
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import apply_user_gin
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.parser import Import, presets
from distributed.config.gin.shorthands import ALGORITHM_SECTION, SHORTHANDS
from distributed.config.settings.sizes import Task
from distributed.config.values import Reference
from tests.support.commands import task_for

OWN = "tests.support.configurables"
SEEDED = settings(derandomize=True, deadline=None, max_examples=100, database=None)


def test_later_wins(tmp_path):
    names = ["seed", "save_freq", "keep_checkpoints", "log_freq"]
    for index in (1, 2):
        (tmp_path / f"{index}.gin").write_text(
            "".join(f"Run.{n} = {index}\n" for n in names[: 5 - index])
        )
    files = [str(tmp_path / "1.gin"), str(tmp_path / "2.gin")]
    run = load_config(Sources(files, ["Run.seed = 3", "Run.save_freq = 3"], {"seed": "4"})).run
    assert [getattr(run, name) for name in names] == [4, 3, 2, 1]
    assert run.save_interval_s == 600


@pytest.mark.parametrize("name", ["cartpole_ppo.gin", "cartpole_ppo", "gin/cartpole_ppo.gin"])
def test_a_preset_is_found_by_name_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cartpole_ppo").mkdir()
    assert load_config(Sources([name])).env.id == "CartPole-v1"


def test_a_file_of_the_users_wins_over_the_preset_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cartpole_ppo.gin").write_text("Env.id = 'Mine-v0'")
    assert load_config(Sources(["cartpole_ppo.gin"])).env.id == "Mine-v0"


@pytest.mark.parametrize("name", presets())
def test_every_preset_loads(name):
    config = load_config(Sources([name], [], task_for(name)))
    assert config.env.id
    assert name.removesuffix(".gin").endswith(config.run.algorithm)


def test_an_include_is_found_beside_its_file_and_counts_where_it_stands(load, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/a.gin").write_text("include 'b.gin'\ninclude 'cartpole_ppo.gin'")
    (tmp_path / "parts/b.gin").write_text("Run.seed = 2\nRun.save_freq = 2")
    config = load("Run.seed = 1\ninclude 'parts/a.gin'\nRun.save_freq = 3")
    assert (config.run.seed, config.run.save_freq, config.env.id) == (2, 3, "CartPole-v1")


def test_a_path_may_have_a_tilde_spaces_and_accents(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "mes expériences").mkdir()
    (tmp_path / "mes expériences/été 1.gin").write_text("Run.seed = 7")
    assert load_config(Sources(["~/mes expériences/été 1.gin"])).run.seed == 7


def test_a_pipe_serves_as_a_file():
    reading, writing = os.pipe()
    os.write(writing, b"Run.seed = 7")
    os.close(writing)
    assert load_config(Sources([f"/dev/fd/{reading}"])).run.seed == 7
    os.close(reading)


CLEAN = "# Größe 大小\nEnv.kwargs = {\n    'name': 'é',\n}\nRun.total_timesteps = 5000000\n"


@pytest.mark.parametrize(
    "written",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(" ", "\t"),
        CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("\n", "\n  "),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        CLEAN.rstrip(),
        CLEAN.replace("5000000", "5e6"),
        CLEAN.replace("5000000", "5_000_000"),
        CLEAN.replace("Run.", "Run:\n  "),
    ],
    ids=range(12),
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(load, written):
    assert load(written) == load(CLEAN)
    assert load(written).env.kwargs == {"name": "é"}


def test_a_macro_takes_its_last_definition(load):
    text = "WIDTH = 8\nARCH = [%WIDTH, %WIDTH]\nPolicy.net_arch = %ARCH\nUNUSED = 1"
    assert load(text, "WIDTH = 32").policy.net_arch == (32, 32)


@pytest.mark.parametrize("count", ["5e6", "5_000_000", " 5000000 ", 5e6, np.int64(5_000_000)])
def test_counts_as_people_type_them(load, count):
    value = load(save_freq=count).run.save_freq
    assert (value, type(value)) == (5_000_000, int)


@pytest.mark.parametrize("name", sorted(SHORTHANDS.keys() - {"policy_kwargs", "algorithm"}))
def test_a_shorthand_is_its_binding(load, name):
    section, field, kind, _ = SHORTHANDS[name]
    section = section.replace(ALGORITHM_SECTION, "PPO")
    number = 0.5 if name in ("gamma", "learning_rate") else 64
    value = {"text": 'it\'s "x"\n', "number": number, "dict": {"a": 1}, "switch": True}[kind]
    typed = value if kind == "switch" else str(value)
    assert load(**{name: typed}) == load(f"{section}.{field} = {value!r}") != load()


def test_a_shorthand_goes_to_the_running_algorithm(load):
    assert load(algorithm="sac", batch_size="64").bindings()["SAC.batch_size"] == 64


@pytest.mark.parametrize(
    ("typed", "merged"),
    [
        ("{}", {"a": 1, "b": 2}),
        ("", {"a": 1, "b": 2}),
        ('{"b": true, "c": null}', {"a": 1, "b": True, "c": None}),
        ("{'b': True, 'c': (1, 2)}", {"a": 1, "b": True, "c": (1, 2)}),
        ("{'b': false}", {"a": 1, "b": False}),
        ("dict(b=-3)", {"a": 1, "b": -3}),
        ({"b": np.arange(2)}, {"a": 1, "b": [0, 1]}),
    ],
)
def test_env_kwargs_merge_by_key(load, typed, merged):
    assert load("Env.kwargs = {'a': 1, 'b': 2}", env_kwargs=typed).env.kwargs == merged


def test_policy_kwargs_as_stable_baselines3_spells_them(load):
    typed = "dict(activation_fn=th.nn.LeakyReLU, net_arch=[dict(pi=[32], vf=[16, 8])])"
    policy = load("Policy.cnn = 'light'", policy_kwargs=typed).policy
    assert (policy.activation_fn, policy.cnn) == ("leaky_relu", "light")
    assert (policy.layers("pi"), policy.layers("vf")) == ((32,), (16, 8))


def test_wrappers_as_text_or_as_references(load):
    text = f"Env.wrappers = ['a:B', ('a:B', {{'k': 1}}), @{OWN}.plain, (@{OWN}.plain, {{'k': 2}})]"
    assert load(text).env.wrappers == (
        Reference("a:B"),
        Reference("a:B", {"k": 1}),
        Reference(f"{OWN}:plain"),
        Reference(f"{OWN}:plain", {"k": 2}),
    )


def test_a_configurable_of_the_users_is_bound_only_when_a_role_applies_it(load):
    config = load(
        f"import {OWN}\nEnv.wrappers = [@Scale]\nF = 3\n"
        "Scale.factor = 1\nconfigurables.Scale.factor = 2\nScale.factor = %F\n"
        "Scale.shape = @shift()\nshift.by = 5"
    )
    make = config.env.wrappers[0].load()
    assert (make().factor, gin.config_str()) == (1, "")
    assert load(config.to_gin()) == config
    apply_user_gin(config.user_gin)
    assert (make().factor, make().shape) == (3, (5, False))


def test_a_scoped_or_registered_configurable_gets_its_bindings(load):
    config = load(
        f"import {OWN}\nEnv.wrappers = [@shift, @far/shift, @far/Scale]\n"
        "far/shift.by = 9\nconfigurables.shift.by = 1\nshift.twice = True\nfar/Scale.factor = 4"
    )
    apply_user_gin(config.user_gin)
    near, far, scale = (each.load()() for each in config.env.wrappers)
    assert (near, far, scale.factor) == ((1, True), (9, True), 4)


@pytest.mark.parametrize("name", [f"'{OWN}:HillBuilder'", f"@{OWN}.HillBuilder"])
def test_an_algorithm_of_the_users_brings_its_own_section(load, name):
    config = load(f"Hill.stride = 2\nRun.algorithm = {name}", n_steps=64)
    assert (config.algorithm.stride, config.algorithm.n_steps) == (2, 64)
    assert load(config.to_gin()) == config


def test_statements_can_be_sifted_out_before_anything_is_imported():
    sources = Sources(gin_bindings=["import only_in_the_image", "S = 4", "Run.seed = %S"])
    config = load_config(sources, lambda all: [s for s in all if not isinstance(s, Import)])
    assert (config.run.seed, config.user_gin) == (4, "")


def shape(config):
    return config.collectors, config.envs_per_collector, config.unroll_length


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (2, 8, 128)),
        ({"collectors": "8"}, (8, 8, 128)),
        ({"n_envs": "32"}, (2, 16, 64)),
        ({"n_envs": 1}, (1, 1, 2048)),
        ({"n_envs": 32, "collectors": 8}, (8, 4, 64)),
        ({"n_envs": 32, "envs_per_collector": 4}, (8, 4, 64)),
        ({"collectors": 4, "deterministic": True}, (4, 8, 64)),
        ({"algorithm": "sac"}, (1, 1, 64)),
        ({"algorithm": "sac", "n_envs": 4, "collectors": 2}, (2, 2, 64)),
    ],
)
def test_the_shape_of_a_run(load, flags, expected):
    config = load(total_timesteps=4096, **flags)
    warm_up = "From the run's length, SAC takes learning_starts = 682."
    notes = (warm_up,) if flags.get("algorithm") == "sac" else ()
    assert (shape(config), config.notes) == (expected, notes)


def test_what_is_rounded_is_noted_with_the_numbers_used(load):
    config = load(total_timesteps=1000, n_steps=100, batch_size=30, n_envs=7, collectors=2)
    used = (config.algorithm.n_steps, config.algorithm.batch_size, config.run.total_timesteps)
    assert (shape(config), used) == ((2, 4, 12), (96, 32, 1056))
    assert [note.split(",")[0].split(":")[0] for note in config.notes] == [
        "--n_envs is rounded from 7 to 8",
        "PPO.n_steps is rounded from 100 to 96",
        "Run.total_timesteps is rounded from 1",
        "PPO.batch_size is rounded from 30 to 32",
    ]
    assert any("12 per environment" in note for note in config.start_up_notes())


def test_a_tiny_run_makes_an_update(load):
    config = load(total_timesteps=100, n_steps=16, batch_size=8)
    assert (config.run.total_timesteps, config.algorithm.n_steps) == (112, 16)


def test_new_sizes_replace_a_files_unroll_length_with_a_note(load):
    text = "Collection.unroll_length = 32\nRun.total_timesteps = 4096"
    assert load(text, collectors=4).unroll_length == 32
    assert load(text, "Collection.unroll_length = 16", n_steps=1024).unroll_length == 16
    config = load(text, n_steps=1024)
    assert config.unroll_length == 64
    assert "unroll_length is 64" in config.notes[0] and "run.gin, line 1" in config.notes[0]


texts = st.text(st.characters(), max_size=8)
leaves = st.none() | st.booleans() | st.integers() | texts
leaves |= st.floats(allow_nan=False, allow_infinity=False)
literals = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.dictionaries(leaves, inner, max_size=3)
    ),
    max_leaves=6,
)
keywords = st.dictionaries(texts, literals, max_size=3)
widths = st.lists(st.integers(1, 512), max_size=3)
counts = st.none() | st.integers(1, 40)


@SEEDED
@given(
    st.fixed_dictionaries(
        {"env": texts, "env_kwargs": keywords, "total_timesteps": st.integers(200, 10**7)},
        optional={
            "env_args": texts,
            "batch_size": st.integers(1, 3000),
            "learning_rate": st.floats(1e-12, 1),
            "policy_kwargs": st.fixed_dictionaries(
                {"net_arch": widths | st.fixed_dictionaries({"pi": widths})}
            ),
        },
    ),
    st.just({"algorithm": "sac"}) | st.fixed_dictionaries({"n_steps": st.integers(1, 50_000)}),
    keywords,
    counts,
    counts,
    st.booleans(),
)
def test_config_gin_repeats_the_run(common, own, kwargs, collectors, n_envs, images):
    bindings = [f"Env.wrappers = [('a:B', {kwargs!r})]"]
    config = load_config(Sources([], bindings, common | own, collectors, n_envs))
    config = config.fitted(Task(images, True, 2, 400, 400 * images, 100 * images))
    text = config.to_gin(keep_credentials=True)
    assume(text == hide_credentials(text))
    again = load_config(Sources(gin_bindings=[config.to_gin().encode().decode()]))
    assert (again, again.notes) == (config, ())
    if "n_steps" in own:
        n_steps = config.algorithm.n_steps
        assert n_steps % config.unroll_steps == n_steps % config.algorithm.batch_size == 0
        assert 0 <= config.run.total_timesteps - common["total_timesteps"] < n_steps


@SEEDED
@given(
    st.lists(
        st.sampled_from(
            [
                *"=[](){}:,'\"@%-#\\\n\t ./",
                "Run.seed",
                "Env.kwargs",
                "A",
                "1e999",
                "import ",
                "include ",
                "1",
            ]
        ),
        max_size=12,
    )
)
def test_any_jumble_is_read_or_refused(pieces):
    try:
        config = load_config(Sources(gin_bindings=["".join(pieces)]))
    except SettingsError as error:
        assert str(error).startswith("--gin_bindings=")
    else:
        assert load_config(Sources(gin_bindings=[config.to_gin()])) == config


def test_loading_imports_no_tensorflow_and_none_of_the_users_code():
    code = (
        "import sys; from distributed.config.gin.loading import *;"
        "load_config(Sources(['cartpole_ppo'], ['Env.wrappers = [\"absent:Wrapper\"]']));"
        "print({'tensorflow', 'gymnasium'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
