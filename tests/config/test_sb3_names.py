"""Suggestions: ours for a name of Stable-Baselines3's, and otherwise only what is near."""

import re

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.settings import suggestions as sb3_names
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.options import LaunchOptions, ResultExporters, Start
from distributed.config.settings.registry import built_in_settings


@pytest.mark.parametrize(
    ("text", "flags", "advice"),
    [
        ("PPO.use_sde = True", {}, "use Collection.noise_correlation"),
        ("Run.n_timesteps = 1e6", {}, "Run.total_timesteps"),
        ("SAC.normalize = True", {"algorithm": "sac"}, "use SAC.normalize_observations"),
        ("SAC.ent_coef = 'auto'", {"algorithm": "sac"}, "SAC.temperature"),
        ("SAC.target_entropy = 'auto'", {"algorithm": "sac"}, "write None"),
        ("SAC.gradient_steps = -1", {"algorithm": "sac"}, "SAC.updates_per_step = 1"),
        ("PPO.clip_range = 'lin_0.2'", {}, "write 0.2, and bind PPO.clip_range_schedule"),
        ("PPO.learning_rate = lin_7.3e-4  # Zoo", {}, "write 7.3e-4, and bind PPO.learning_rate_s"),
        ("", {"algorithm": "dqn", "learning_rate": "lin_7.3e-4"}, "DQN.learning_rate_schedule"),
        ("", {"algorithm": "ppo_lstm"}, "Policy.memory = 'lstm'"),
        ("", {"policy_kwargs": "dict(lstm_hidden_size=64)"}, "Policy.memory_size"),
    ],
)
def test_their_name_or_value_gets_ours(load, text, flags, advice):
    with pytest.raises(SettingsError, match=re.escape(advice)):
        load(text, **flags)


def test_their_name_as_a_macro_gets_a_warning_unless_it_is_used(load):
    assert any("noise_correlation" in note for note in load("use_sde = True").notes)
    assert load("lr = 0.1\nPPO.learning_rate = %lr").notes == load("").notes


@pytest.mark.parametrize("binding", ["PPO.colour = 1", "Evaluation.speed_up = 1", "Run.name = 1"])
def test_nothing_far_is_suggested(load, binding):
    with pytest.raises(SettingsError) as caught:
        load(binding)
    assert "Did you mean" not in str(caught.value)


def test_the_advice_names_only_what_exists():
    tables = (sb3_names._ADVICE, sb3_names._OF_SAC, sb3_names._BY_VALUE)
    sections = {s.__name__: s for s in (*SHARED_SECTIONS.values(), *built_in_settings().values())}
    text = " ".join(advice for table in tables for advice in table.values())
    for algorithm in ("PPO", "SAC", "DQN"):
        for section, field in re.findall(r"\b([A-Z]\w+)\.(\w+)", text.format(algorithm=algorithm)):
            assert field in sections[section].field_names()
    flags = {*SHORTHANDS, "collectors", "n_envs", "root_dir", "gin_files", "gin_bindings"}
    flags |= {*Start.field_names(), *LaunchOptions.field_names(), *ResultExporters.field_names()}
    assert set(re.findall(r"--(\w+)", text)) <= flags
