"""A value reaches the environment as it was given, or is asked for again."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distributed.run.config import GIN_HEADING
from distributed.run.errors import SettingsError
from distributed.run.gin_config.loading import Sources, load_config

SECRET = [
    "https://me:hunter2@host:5000/path",
    "https://hunter2@host",
    "https://me:hun@ter'2@host",
    "s3://me:hunter/2@bucket/key",
    "postgresql://me:hunter2@db/x",
    "https://host/a?level=3&api_key=hunter2&b=1",
    "https://host/a?X-Amz-Signature=hunter2",
    "https://host/a?access_token=hunter2",
]
ORDINARY = [
    "abfss://corpus@acct/x",
    "ssh://git@host/repository",
    "http://localhost/run?eos_token=2",
    "sim:v2@sha256:0f3a",
    "docker://sim:v2@sha256:0f3a",
    "docker://registry:5000/sim:v2@sha256:0f3a",
    "https://host:80/me@work",
    "https://[::1]:80/me@work",
    "https://host?mail=me@work",
    "mode=<hidden>",
]


def stored(**shorthands):
    config = load_config(Sources(shorthands={"env": "CartPole-v1", **shorthands}))
    return config.to_gin()


@pytest.mark.parametrize("value", ORDINARY)
def test_an_ordinary_value_is_stored_as_it_is(load, value):
    config = load(stored(env_kwargs={"at": [value]}))
    config.require_env()
    assert config.env.kwargs == {"at": [value]}


@pytest.mark.parametrize("value", SECRET)
def test_a_secret_is_not_stored_and_is_asked_for_again(load, value):
    text = stored(env_kwargs={"at": value, "level": 3})
    assert "hun" not in text.replace("hundred", "")
    with pytest.raises(SettingsError, match=r"Env\.kwargs holds a password.*--env_kwargs"):
        load(text).require_env()
    again = load(text, env_kwargs={"at": value})
    again.require_env()
    assert again.env.kwargs == {"at": value, "level": 3}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.sampled_from([*"@:/?&='\" \\#a", "://", "http", "token=", "sha256:", "80"])))
def test_no_value_comes_back_changed_without_a_refusal(pieces):
    value = "".join(pieces)
    config = load_config(Sources(gin_bindings=[stored(env_kwargs={"at": [value, value]})]))
    try:
        config.require_env()
    except SettingsError:
        return
    assert config.env.kwargs == {"at": [value, value]}


def test_a_secret_of_the_users_own_configurable_or_hook_is_asked_for_where_it_is_used(load):
    text = "Env.id = 'CartPole-v1'\nHooks.callbacks = [('a:b', {'at': 'db://me:hunter2@host'})]"
    config = load(load(text).to_gin())
    config.require_env()  # `play` runs no hook.
    with pytest.raises(SettingsError, match=r"Hooks\.callbacks holds"):
        config.require_credentials(hooks=True)
    own = "import tests.support.configurables\nScale.shape = 'db://me:hunter2@host'"
    with pytest.raises(SettingsError, match=r"Scale\.shape holds"):
        load(load(own, env="CartPole-v1").to_gin()).require_env()


def test_mlflows_credentials_are_dropped_since_the_environment_can_give_them(load):
    config = load(stored(mlflow_uri="https://me:hunter2@host:5000/path"))
    config.require_env()
    assert config.tracking.mlflow_uri == "https://host:5000/path"


def test_a_token_that_version_1_emptied_is_asked_for_again(load):
    text = f"{GIN_HEADING}\nEnv.id = 'CartPole-v1'\nEnv.kwargs = {{'at': 'http://h/?eos_token='}}"
    with pytest.raises(SettingsError, match=r"Env\.kwargs holds"):
        load(text).require_env()
    load(text, env_kwargs={"at": "http://h/?eos_token=2"}).require_env()
