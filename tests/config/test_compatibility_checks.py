"""Which changes stop a join, a resume and --init_from."""

import dataclasses

import pytest

from distributed.config.settings.agreement import (
    differences,
    joining_terms,
    network_terms,
    resume_terms,
)
from distributed.envs.spec.fields import EnvSpec, Field

SPEC = EnvSpec(
    (Field("observation", "box", (4,), "float32", (-1,), (1,)),),
    Field("action", "discrete", (), "int64", (0,), (1,)),
)
BASE = "Env.id = 'A-v0'\nEnv.kwargs = {'a': 1, 'b': [2]}\nCollection.unroll_length = 32"
JOIN, RESUME, INIT = "join", "resume", "init_from"


def terms(config, spec=SPEC):
    described = spec.to_json()
    return {
        JOIN: joining_terms(config, described),
        RESUME: resume_terms(config, described),
        INIT: network_terms(config, described),
    }


def refusals(ours, theirs):
    found = {use: differences(ours[use], theirs[use], "the run") for use in ours}
    return {use: "; ".join(each) for use, each in found.items() if each}


@pytest.mark.parametrize(
    ("binding", "refused"),
    [
        ("Run.total_timesteps = 4096", set()),
        ("Run.learner_threads = 3", set()),
        ("PPO.learning_rate = 0.1", set()),
        ("Env.workers = 2", set()),
        ("Env.python = '/other/python'", set()),
        ("Collection.collectors = 7", set()),
        ("Env.kwargs = {'b': (2,), 'a': 1}", set()),
        ("Collection.unroll_length = 16", {JOIN}),
        ("Collection.envs_per_collector = 4", {JOIN}),
        ("Env.max_episode_steps = 5", {JOIN}),
        ("PPO.gamma = 0.5", {JOIN}),
        ("Env.id = 'B-v0'", {JOIN, RESUME}),
        ("Env.kwargs = {'a': 2}", {JOIN, RESUME}),
        ("Env.wrappers = ['a:B']", {JOIN, RESUME}),
        ("Policy.net_arch = [8]", {JOIN, RESUME, INIT}),
        ("Policy.activation_fn = 'elu'", {JOIN, RESUME, INIT}),
        ("Policy.standardize_images = True", {JOIN, RESUME, INIT}),
        ("PPO.normalize_observations = False", {JOIN, RESUME, INIT}),
        ("Run.algorithm = 'sac'", {JOIN, RESUME, INIT}),
    ],
)
def test_a_change_is_refused_by_name_only_where_it_matters(load, binding, refused):
    found = refusals(terms(load(BASE, binding)), terms(load(BASE)))
    assert set(found) == refused
    assert all(binding.split()[0] in message for message in found.values())


def test_both_values_are_named(load):
    found = refusals(terms(load(BASE, env="B-v0")), terms(load(BASE)))
    assert found[RESUME] == "Env.id is 'B-v0' here, and 'A-v0' in the run"


def test_other_spaces_are_always_refused(load):
    wider = dataclasses.replace(SPEC.action, high=(2,))
    for change in ({"action": wider}, {"masked": True}, {"observation": (wider,)}):
        found = refusals(terms(load(), dataclasses.replace(SPEC, **change)), terms(load()))
        assert set(found) == {JOIN, RESUME, INIT}


def test_long_values_are_shown_where_they_differ(load):
    ours, theirs = (terms(load(env_kwargs={"map": "." * 5000 + end})) for end in ("left", "right"))
    message = refusals(ours, theirs)[RESUME]
    assert "left" in message and "right" in message and len(message) < 700


def test_credentials_neither_travel_nor_count(load):
    ours, theirs = (terms(load(env_kwargs={"at": f"db://{user}host"})) for user in ("a:b@", "a:c@"))
    assert ours == theirs
