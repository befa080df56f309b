import sys

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.gin.parser import presets
from distributed.launchers.cluster.remote_run import resolve_remote_config
from tests.support.commands import task_for

OWN_GIN = """
import tests.support.configurables
factor = 3.0
shifter = @shift
Env.id = 'CartPole-v1'
Env.wrappers = [@Scale, %shifter, @tests.support.configurables.plain]
Env.kwargs = {'size': %factor}
Scale.factor = %factor
shift.by = 2
Policy.encoder = @Scale
Policy.encoder = None
"""


def arrived(sources):
    return load_config(Sources(gin_bindings=resolve_remote_config(sources).statements))


@pytest.mark.parametrize("preset", presets())
@pytest.mark.parametrize("shape", [{}, {"collectors": 7}, {"collectors": 3, "n_envs": 12}])
def test_a_preset_arrives_as_train_would_run_it(preset, shape):
    sources = Sources(
        [preset], shorthands={"seed": "5", "gamma": "0.5", **task_for(preset)}, **shape
    )
    assert arrived(sources) == load_config(sources)


def test_a_policys_scope_is_checked_here_also_beside_an_import():
    gin = "import absent\nEnv.id = 'absent:Game'\nprey/PPO.gamma = 2"
    with pytest.raises(SettingsError, match=r"PPO\.gamma"):
        resolve_remote_config(Sources(gin_bindings=[gin]))


def test_the_users_own_gin_arrives_whole():
    sources = Sources(
        gin_bindings=[OWN_GIN], shorthands={"env_kwargs": '{"word": "it\'s \\"a\\""}'}
    )
    assert arrived(sources) == load_config(sources)


def test_the_users_own_algorithm_arrives_with_its_settings():
    shorthands = {"env": "CartPole-v1", "algorithm": "tests.support.configurables:HillBuilder"}
    sources = Sources([], ["import math", "Hill.stride = 0.5"], shorthands | {"n_steps": "64"})
    assert arrived(sources) == load_config(sources)


def test_nothing_of_the_users_is_imported(tmp_path, monkeypatch):
    (tmp_path / "my_world.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    gin = "import my_world\nimport absent\nEnv.wrappers = [@absent.Wrap]\nWorld.size = 3"
    shipped = resolve_remote_config(
        Sources(gin_bindings=[gin], shorthands={"env": "my_world:World-v0"})
    )
    assert set(gin.splitlines()) <= set(shipped.statements)
    assert "my_world" not in sys.modules
    assert "Env.wrappers, World.size" in shipped.notes[-1]


def test_a_misspelt_setting_is_still_refused():
    with pytest.raises(SettingsError, match=r"Did you mean PPO\.n_steps"):
        resolve_remote_config(Sources(["cartpole_ppo.gin"], ["import absent", "PPO.n_step = 3"]))


def test_a_default_that_was_asked_for_overrides_a_resumed_runs_value():
    shipped = resolve_remote_config(
        Sources(shorthands={"env": "CartPole-v1", "learning_rate": "3e-4"})
    )
    assert "PPO.learning_rate = 0.0003" in shipped.statements


def test_mlflows_credentials_are_left_out_and_the_user_is_told():
    shorthands = {"env": "CartPole-v1", "mlflow_uri": "https://me:hunter2@mlflow.invalid"}
    shipped = resolve_remote_config(Sources([], [], shorthands))
    assert "hunter2" not in str([shipped.statements, shipped.notes])
    assert "Tracking.mlflow_uri = 'https://mlflow.invalid'" in shipped.statements
    assert "MLFLOW_TRACKING_PASSWORD" in shipped.notes[-1]


def test_any_other_value_is_shipped_as_it_is_or_refused():
    def ship(url):
        own = ["import absent", f"World.url = {url!r}"]
        return resolve_remote_config(Sources([], own, {"env": "CartPole-v1"})).statements

    assert "World.url = 'abfss://corpus@acct/x'" in ship("abfss://corpus@acct/x")
    with pytest.raises(SettingsError, match=r"^World\.url holds a password.*--secret"):
        ship("https://me:hunter2@world.invalid")
