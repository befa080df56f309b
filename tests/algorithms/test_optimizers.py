"""Optimisers and schedules, by name and as users bring them."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.in_process import Collector
from distributed.algorithms.optimizer import make_optimizer
from distributed.algorithms.ppo.settings import PPO
from distributed.algorithms.schedules import Schedule
from distributed.config.errors import SettingsError
from distributed.config.gin.gin_state import isolated_user_gin
from tests.support.in_process import make_agent, make_builder, weights_of

MODELS = "tests.support.models"
EXTERNAL = "import gin.tf.external_configurables\n"
KERAS = "keras.optimizers"


@pytest.mark.parametrize(
    ("gin", "moved"),
    [
        ("", 0.1),
        ("PPO.optimizer = 'sgd'", 0.2),
        ("PPO.optimizer = 'rmsprop'", 1.0),
        ("PPO.optimizer = 'adamw'\nPPO.weight_decay = 0.5", 0.15),
        (f"PPO.optimizer = '{KERAS}:SGD'", 0.2),
        (f"PPO.optimizer = ('{KERAS}:SGD', {{'learning_rate': 0.01}})", 0.02),
        (f"PPO.optimizer = '{MODELS}:own_rate'", 0.5),
        (f"PPO.optimizer = '{MODELS}:own_schedule'", 0.01),
        (f"{EXTERNAL}PPO.optimizer = @tf.keras.optimizers.SGD", 0.2),
        (
            f"{EXTERNAL}PPO.optimizer = @tf.keras.optimizers.SGD()\n"
            "tf.keras.optimizers.SGD.learning_rate = 0.3",
            0.6,
        ),
    ],
)
def test_the_first_step_on_a_gradient_of_two(load, gin, moved):
    config, variable = load(f"{gin}\nPPO.learning_rate = 0.1"), tf.Variable([1.0])
    with isolated_user_gin(config.user_gin):
        optimizer = make_optimizer(config.algorithm, [variable])
    optimizer.follow_schedule(tf.constant(0.0))
    optimizer.apply([tf.constant([2.0])])
    assert 1 - variable.numpy()[0] == pytest.approx(moved, rel=1e-3)


@pytest.mark.parametrize(
    ("schedule", "values"),
    [
        ({"schedule": "linear"}, [1, 0.8, 0.4, 0]),
        ({"schedule": "linear", "floor": 0.5}, [1, 0.9, 0.7, 0.5]),
        ({"schedule": "cosine", "warm_up": 0.2, "floor": 0.2}, [0.2, 1, 0.6, 0.2]),
        ({"warm_up": 0.4}, [0, 0.5, 1, 1]),
        ({"schedule": f"{MODELS}:halved_late"}, [0.01, 0.01, 0.005, 0.005]),
        (
            {
                "schedule": (
                    f"{KERAS}.schedules:PolynomialDecay",
                    {"initial_learning_rate": 3.0, "decay_steps": 100, "end_learning_rate": 2.0},
                )
            },
            [3, 2.8, 2.4, 2],
        ),
    ],
)
def test_a_schedules_values(schedule, values):
    made = Schedule(PPO(**{f"clip_range_{n}": v for n, v in schedule.items()}), "clip_range", 1.0)
    found = [
        made(tf.constant(steps / 100), tf.constant(steps, tf.int64)) for steps in (0, 20, 60, 100)
    ]
    np.testing.assert_allclose(found, values, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "bindings", "logged"),
    [
        ("ppo", f"PPO.optimizer = '{MODELS}:own_schedule'", {"ppo/learning_rate": 0.005}),
        (
            "ppo",
            f"PPO:\n optimizer = 'rmsprop'\n ent_coef_schedule = '{MODELS}:halved_late'\n"
            " clip_range_schedule = 'linear'",
            {"ppo/learning_rate": 0.005, "ppo/ent_coef": 0.005, "ppo/clip_range": 0.05},
        ),
        (
            "sac",
            "SAC:\n optimizer = 'adamw'\n learning_rate_schedule = 'linear'",
            {"sac/learning_rate": 0.00125},
        ),
    ],
)
def test_a_resumed_agent_goes_on_as_the_first_would(tmp_path, algorithm, bindings, logged):
    builder = make_builder(algorithm, bindings, action="box")
    first, resumed = make_agent(builder), make_agent(builder, seed=1)
    experience = Collector(builder).experience(weights_of(first))
    first.update(experience, 0)
    first.save(f"{tmp_path}/variables")
    resumed.restore(f"{tmp_path}/variables", everything=True)
    rate = logged[f"{algorithm}/learning_rate"]
    assert resumed.start_up_notes(0.75)[0].endswith(f"a learning rate of {rate}.")
    ours, theirs = (agent.update(experience, 0.75) for agent in (first, resumed))
    np.testing.assert_allclose(ours.weights, theirs.weights, atol=1e-6)
    assert {name: ours.metrics[name] for name in logged} == pytest.approx(logged)


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (f"PPO.learning_rate_schedule = '{MODELS}:untraceable'", "TensorFlow can trace"),
        (f"PPO.ent_coef_schedule = '{MODELS}:negative'", "gives -0.5 when 100%"),
        (f"PPO.optimizer = '{MODELS}:EagerOnly'", "cannot be traced"),
        ("PPO.optimizer = 'builtins:dict'", "must give a Keras optimiser"),
        (f"PPO.optimizer = '{MODELS}:rate_as_function'", "cannot be followed"),
        ("PPO.optimizer = 'adamm'", "Did you mean adam"),
        ("PPO.weight_decay = 0.1", "needs PPO.optimizer = 'adamw'"),
        ("PPO.learning_rate_floor = 0.1", "needs PPO.learning_rate_schedule"),
        (
            f"PPO:\n optimizer = '{MODELS}:own_schedule'\n learning_rate_schedule = 'linear'",
            "schedule of its own",
        ),
    ],
)
def test_what_cannot_work_is_refused(binding, message):
    with pytest.raises(SettingsError, match=message):
        make_agent(make_builder("ppo", binding))


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        (f"SAC.optimizer = '{MODELS}:one_instance'", "new each time"),
        (
            f"SAC:\n critic_learning_rate = 0.1\n learning_rate_schedule = '{MODELS}:halved_late'",
            "none can be set apart",
        ),
    ],
)
def test_sac_refuses_what_would_mix_its_rates_up(binding, message):
    with pytest.raises(SettingsError, match=message):
        make_agent(make_builder("sac", binding, action="box"))
