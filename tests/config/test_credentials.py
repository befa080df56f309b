"""A value reaches the environment as it was given, or is asked for again."""

import ast
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import distributed
from distributed.config import credentials
from distributed.config.credentials import hide_credentials
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.agreement import differences_from_saved, resume_terms
from distributed.config.settings.config import GIN_HEADING
from distributed.envs.batches.factory import open_local
from distributed.launchers.local.role_processes import RoleLog
from tests.support import guarded_service

SECRET = [
    "https://me:hunter2@host:5000/path",
    "https://hunter2@host",
    "https://me:hun@ter'2@host",
    "s3://me:hunter/2@bucket/key",
    "postgresql://me:hunter2@db/x",
    "https://host/a?level=3&api_key=hunter2&b=1",
    "https://host/a?X-Amz-Signature=hunter2",
    "https://host/a?access_token=hunter2",
    "https://host/v1?key=hunter2",
    "host=db user=me password=hunter2",
    "Server=db;Uid=me;Pwd=hunter2;",
    "--level 3 --password hunter2 --fast",
    "--api-key=hunter2",
    "-authToken 'hunter2 hunter3'",
    "-H 'Authorization: Bearer hunter2hunter2'",
    '{"apiKey": "hunter2"}',
    {"api_key": "hunter2"},
    {"DB_PASSWORD": "hunter2"},
    {"password": 271828},
    {"clientSecret": b"hunter2"},
    {"hf_token": "hunter2"},
    {"weather_key": "hunter2ABC"},
    {"headers": {"Authorization": "Basic hunter2"}},
    {"auth": ("me", "hunter2")},
    {"credentials": {"user": "me", "pass": "hunter2"}},
    ["--password", "hunter2"],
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
    "--max-tokens 4096 --key jump --password-file /run/pass --auth --verbose",
    {"key": "observation", "obs_key": "agentview_camera0", "eos_token": "<|end|>"},
    {"token": "X", "tokens": ["north", "south"], "secret": 7, "use_auth": True, "password": None},
    {"api_key": "${env:SIM_KEY}", "dsn": "postgres://me:${env:SIM_PASSWORD}@db/x"},
    {"Authorization": "Bearer ${file:/run/secrets/token}"},
    "--password ${env:SIM_PASSWORD} https://host/a?key=${env:SIM_KEY}",
]


@pytest.fixture(autouse=True)
def no_secret_is_known(monkeypatch):
    monkeypatch.setattr(credentials, "_known_secrets", set())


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
    assert "271828" not in text
    with pytest.raises(SettingsError, match=r"Env\.kwargs holds a password.*--env_kwargs"):
        load(text).require_env()
    again = load(text, env_kwargs={"at": value})
    again.require_env()
    assert again.env.kwargs == {"at": value, "level": 3}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.sampled_from([*"@:/?&='\" \\#a", "://", "http", "token=", "sha256:", "80", "-pwd "])
    )
)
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


def test_a_builds_secret_is_asked_for_under_its_own_flag(load):
    text = load(env_executable="./sim", env_args="--port 1 --password hunter2").to_gin()
    assert "Env.args = '--port 1 --password <hidden>'" in text
    with pytest.raises(SettingsError, match=r"Env\.args holds a password.*--env_args"):
        load(text).require_env()


def test_a_parameter_of_the_users_own_configurable_is_a_secret_by_its_name(load):
    own = f"import {guarded_service.__name__}\nconnect.api_key = 'hunter2'"
    text = load(own, env="CartPole-v1").to_gin()
    assert "connect.api_key = '<hidden>'" in text
    with pytest.raises(SettingsError, match=r"connect\.api_key holds"):
        load(text).require_env()


@pytest.mark.parametrize("kind", ["env", "file"])
def test_a_placeholder_is_stored_and_its_value_is_used(load, tmp_path, monkeypatch, kind):
    name = "SIM_KEY" if kind == "env" else tmp_path / "key"
    kwargs = {"api_key": f"${{{kind}:{name}}}"}
    config = load(stored(env=guarded_service.ENV, env_kwargs=kwargs))
    config.require_env()
    with pytest.raises(SettingsError, match=f"refers to the .* {name}"):
        open_local(config.env, 1)
    monkeypatch.setenv("SIM_KEY", guarded_service.KEY)
    (tmp_path / "key").write_text(f"{guarded_service.KEY}\n")
    open_local(config.env, 1).close()
    assert guarded_service.KEY not in config.to_gin(keep_credentials=True)


def test_a_log_hides_a_secret_by_its_value_however_it_is_written(load, tmp_path, monkeypatch):
    monkeypatch.setenv("SIM_KEY", "swordfish")
    load(env_kwargs={"a": "${env:SIM_KEY}", "dsn": "db://me:hunter2@host", "token": "letmein"})
    log = RoleLog()
    log.write_to(tmp_path / "role.log")
    pipe = log.new_pipe()
    for piece in (b"using sword", b"fish and hunter2\n\xff let", b"mein"):
        os.write(pipe, piece)
    os.close(pipe)
    assert log.tail() == "using <hidden> and <hidden>\n\\xff <hidden>"
    assert (tmp_path / "role.log").read_text() == log.tail()


@pytest.mark.parametrize("given", ["hunter2", "${env:SIM_KEY}"])
def test_a_run_whose_release_stored_a_secret_resumes_with_it_given_either_way(load, given):
    spec = open_local(load(env="CartPole-v1").env, 1).spec.to_json()
    saved = {"format_version": 2, "terms": {"Env.kwargs": "{'api_key': 'hunter2', 'level': 3}"}}
    for level, count in ((3, 0), (4, 1)):
        config = load(env="CartPole-v1", env_kwargs={"api_key": given, "level": level})
        terms = {"Env.kwargs": resume_terms(config, spec)["Env.kwargs"]}
        found = differences_from_saved(terms, saved, "the run")
        assert len(found) == count
        assert "hunter2" not in str(found)


def test_none_of_our_own_messages_looks_like_a_secret():
    texts = [
        text.value
        for path in Path(distributed.__file__).parent.rglob("*.py")
        for statement in ast.walk(ast.parse(path.read_text()))
        if isinstance(statement, ast.Raise)
        for text in ast.walk(statement)
        if isinstance(text, ast.Constant) and isinstance(text.value, str)
    ]
    assert len(texts) > 500
    assert [text for text in texts if hide_credentials(text) != text] == []
