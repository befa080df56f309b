"""What counts as an image, and that the built-in encoders see all of it."""

import numpy as np
import pytest
import tensorflow as tf

from distributed.algorithms.builder import builder_class
from distributed.algorithms.fitting import fit
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.envs.spec.interpretation import space_notes
from distributed.policy.networks.preprocessing import Preprocessing

CHOICE = Field("action", "discrete", (), "int64", (0,), (2,))


def fitted(shape, *bindings, dtype="float32", high=1.0, action=CHOICE):
    spec = EnvSpec((Field("observation", "box", shape, dtype, (0,), (high,)),), action)
    return fit(load_config(Sources([], bindings)), spec)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "is_grid"),
    [
        ((84, 84, 4), "uint8", "hwc", False),
        ((4, 84, 84), "uint8", "chw", False),
        ((210, 160, 3), "uint8", "hwc", False),
        ((64, 64), "float32", "hw", False),
        ((19, 19, 32), "float32", "hwc", True),
        ((32, 19, 19), "float32", "chw", True),
        ((8, 8, 119), "bool", "hwc", True),
        ((119, 8, 8), "bool", "chw", True),
        ((7, 7, 3), "uint8", "hwc", True),
        ((3, 3, 2), "int8", "hwc", True),
        ((2, 6, 7), "int8", "chw", True),
        ((6, 7), "int8", "hw", True),
        ((5, 5), "float32", None, False),
        ((4, 1, 17), "float32", None, False),
    ],
)
def test_the_layout_follows_from_the_shape(shape, dtype, layout, is_grid):
    (field,) = fitted(shape, dtype=dtype)[1].observation
    assert (field.image_layout, field.is_grid) == (layout, is_grid)


def test_a_setting_overrides_the_guess():
    assert not fitted((19, 19, 2), "Policy.images = {'observation': 'vector'}")[1].has_images
    (field,) = fitted((9, 9, 4), "Policy.images = {'observation': 'chw'}")[1].observation
    assert (field.image_layout, field.pixels) == ("chw", 36)
    for binding, said in (
        ("{'observation': 'hw'}", "2 axes"),
        ("{'obs': 'hw'}", "has: observation"),
    ):
        with pytest.raises(SettingsError, match=said):
            fitted((9, 9, 4), f"Policy.images = {binding}")


def test_an_encoder_of_the_users_gets_small_arrays_as_they_are():
    assert not fitted((7, 7, 3), "Policy.encoder = 'mine:Encoder'")[1].has_images


@pytest.mark.parametrize("cnn", ["nature", "light"])
@pytest.mark.parametrize(
    "sides", [(3, 3), (19, 19), (20, 30), (16, 70), (33, 35), (64, 64), (67, 41), (84, 84)]
)
def test_every_pixel_has_a_gradient(cnn, sides):
    config, spec = fitted((*sides, 1), f"Policy.cnn = {cnn!r}", "Policy.features_dim = 32")
    tf.keras.utils.set_random_seed(0)
    actor = builder_class(config)(config, spec).make_actor()
    images = tf.constant(np.random.default_rng(0).random((8, *sides, 1), np.float32))
    with tf.GradientTape() as tape:
        tape.watch(images)
        features = actor.encoder(actor.preparation({"observation": images}))
    assert np.abs(tape.gradient(features, images)).sum(axis=0).min() > 0


@pytest.mark.parametrize(
    ("shape", "high", "seen", "bindings", "advice"),
    [
        ((40, 40, 1), 255.0, (0.3, 1.0), (), "[0, 1]"),
        ((40, 40, 1), np.inf, (0, 200), (), "[0, 255]"),
        ((40, 40, 1), 255.0, (0.3, 1.0), ("Policy.image_bounds = [0, 1]",), None),
        ((40, 40, 1), 255.0, (0, 0), (), None),
        ((40, 40, 1), 255.0, (0, 180), (), None),
        ((20, 30, 1), 255.0, (0.3, 1.0), (), None),  # A grid is normalised.
    ],
)
def test_bounds_that_mislead_get_a_warning_with_the_fix(shape, high, seen, bindings, advice):
    config, spec = fitted(shape, "Policy.normalize_images = False", *bindings, high=high)
    _, *warnings = space_notes(spec, config.policy, True, {"observation": seen})
    assert [f"Policy.image_bounds = {advice}" in each for each in warnings] == [True] * bool(advice)


def test_normalised_images_need_no_bounds():
    config, spec = fitted((40, 40, 1), high=255.0)
    assert len(space_notes(spec, config.policy, True, {"observation": (0.3, 1.0)})) == 1


@pytest.mark.parametrize(
    "binding",
    [
        "Policy.encoder = 'mine:Encoder'",
        "Policy.image_bounds = [0, 1]",
        "Policy.standardize_images = True",
    ],
)
def test_whoever_says_how_to_scale_images_gets_just_that(binding):
    assert not fitted((40, 40, 1), binding)[0].policy.normalize_images


@pytest.mark.parametrize("shape", [(40, 36, 2), (2, 40, 36), (20, 18, 2)])
@pytest.mark.parametrize(("background", "mark"), [(195, 60), (0, 1), (5e4, -1e3)])
def test_a_mark_stands_out_equally_from_any_background(shape, background, mark):
    config, spec = fitted(shape, "Run.algorithm = 'dqn'", high=255.0)
    preparation = Preprocessing(spec, False, config.policy)
    images = np.full((256, 2, spec.observation[0].pixels), background, np.float32)
    images[range(256), 0, range(256)] += mark  # The second channel never changes.
    images = images if shape[0] == 2 else images.swapaxes(1, 2)
    observation = {"observation": tf.constant(images.reshape(-1, *shape))}
    preparation.initialize(observation)
    preparation.initialize({"observation": observation["observation"] * 7})
    preparation.update(observation, tf.range(0))
    prepared = preparation(observation)["observation"].numpy().reshape(256, -1, 2)
    expected = np.zeros_like(prepared)
    expected[range(256), range(256), 0] = 2 * np.sign(mark)
    np.testing.assert_allclose(prepared, expected, atol=0.01)


@pytest.mark.parametrize(
    ("low", "high", "is_scaled", "warns"),
    [
        (0, 2e6, True, False),
        (-1e9, 1e9, True, True),
        (-3.4e38, 3.4e38, False, False),
        (0, np.inf, False, False),
    ],
)
def test_only_bounds_that_stand_for_infinity_go_unscaled(low, high, is_scaled, warns):
    config, spec = fitted((3,), action=Field("action", "box", (1,), "float32", (low,), (high,)))
    assert spec.action.bounded.all() == is_scaled
    assert bool(space_notes(spec, config.policy, True, {})) == warns
