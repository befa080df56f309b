"""Collectors act as the learner believes they do."""

import numpy as np
import pytest

from distributed.collection.inference import initial_state
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import ACTION_MASK, EnvSpec, Field
from distributed.policy.export.graphs import convert, make_runner
from tests.support.in_process import make_builder, observations, random_weights

ENCODERS = "tests.support.encoders"


def noise_for(actor, size, seed=0):
    return actor.noise.draw(np.random.default_rng(seed), size)


def assert_acts_as_the_learner(builder):
    learner, batch = builder.make_actor(), observations(builder)
    acting = make_runner(builder.make_actor())
    act = acting.for_batch(12)
    for swap in range(2):
        weights = random_weights(learner, swap)
        learner.load_flat_weights(weights)
        acting.load(weights)
        noise = noise_for(learner, 12, swap)
        action, choice, log_prob, *_ = act(batch, *initial_state(learner, 12), noise)
        distribution, _ = learner(batch)
        np.testing.assert_allclose(log_prob, distribution.log_prob(choice), atol=1e-4)
        np.testing.assert_allclose(action, learner.act(batch, noise).action, atol=1e-4)
        assert (action.dtype, action.shape[1:]) == (
            builder.spec.action.dtype,
            builder.spec.action.shape,
        )


@pytest.mark.parametrize(
    ("observation", "action", "mask", "activation"),
    [
        ("box", "discrete", None, "tanh"),
        ("box_int", "discrete", "method", "relu"),
        ("box_matrix", "multi_discrete", None, "elu"),
        ("discrete", "multi_discrete", "info", "gelu"),
        ("tuple", "multi_binary", None, "silu"),
        ("dict", "multi_binary", "info", "leaky_relu"),
        ("multi_discrete", "box", None, "sigmoid"),
        ("image_chw", "box", None, "tanh"),
    ],
)
def test_onnx_runtime_gives_the_learners_log_probs(observation, action, mask, activation, caplog):
    binding = f"Policy.activation_fn = {activation!r}"
    builder = make_builder("ppo", binding, observation=observation, action=action, mask=mask)
    assert_acts_as_the_learner(builder)
    assert "does not convert" not in caplog.text


def test_standardised_images_act_alike_and_are_blind_to_brightness(caplog):
    binding = "Policy.standardize_images = True"
    builder = make_builder("ppo", binding, observation="image_chw", action="box")
    assert_acts_as_the_learner(builder)
    prepare = builder.make_actor().preparation
    dark = np.random.default_rng(0).integers(0, 2, builder.spec.observation[0].shape) * 200
    batch = np.array([dark, dark + 55, 0 * dark + 9], np.uint8)
    dim, bright, blank = prepare({"observation": batch})["observation"].numpy()
    assert (dim.mean(), dim.var()) == pytest.approx((0, 1), abs=0.01)
    np.testing.assert_allclose(bright, dim, atol=1e-4)
    np.testing.assert_allclose(blank, 0, atol=1e-4)
    assert "does not convert" not in caplog.text


@pytest.mark.parametrize(("name", "converts"), [("Own", True), ("Unconvertible", False)])
def test_an_encoder_of_the_users_acts_whether_or_not_it_converts(name, converts, caplog):
    encoder = f"Policy.encoder = ('{ENCODERS}:{name}', {{'width': 5}})"
    assert_acts_as_the_learner(make_builder("ppo", encoder))
    assert ("slower tf.function" in caplog.text) != converts


@pytest.mark.parametrize(
    ("binding", "opset"),
    [("Policy.memory = 'lstm'", 15), (f"Policy.encoder = '{ENCODERS}:Scattering'", 17)],
)
def test_a_graph_has_the_opset_that_unity_reads_unless_it_needs_more(binding, opset, caplog):
    model = convert(make_builder("ppo", binding).make_actor())
    assert [each.version for each in model.opset_import if not each.domain] == [opset]
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "said"),
    [("no_layer", "must return a Keras layer"), ("Flat", r"gave \(1,\)"), ("Picky", "camera")],
)
def test_an_encoder_that_does_not_fit_is_refused(name, said):
    with pytest.raises(SettingsError, match=f"(?s)Policy.encoder .*{said}"):
        make_builder("ppo", f"Policy.encoder = '{ENCODERS}:{name}'").make_actor()


def test_choices_come_as_often_as_their_log_probs_say_and_never_against_the_mask():
    builder, count = make_builder(action="multi_discrete", mask="info"), 20_000
    actor = builder.make_actor()
    actor.load_flat_weights(3 * random_weights(actor, 0))
    batch = {name: np.repeat(x, count, 0) for name, x in observations(builder, 1).items()}
    batch[ACTION_MASK][:] = [1, 1, 1, 0, 1]
    _, choice, log_prob = actor.act(batch, noise_for(actor, count))
    seen, first, times = np.unique(choice, axis=0, return_index=True, return_counts=True)
    assert seen.tolist() == [[0, 0], [0, 2], [1, 0], [1, 2]]
    np.testing.assert_allclose(times / count, np.exp(log_prob)[first], atol=0.015)
    assert actor(batch)[0].entropy()[0].numpy() == pytest.approx(-np.mean(log_prob), abs=0.02)


@pytest.mark.parametrize(("algorithm", "dtype"), [("ppo", "float64"), ("sac", "float32")])
def test_box_actions_reach_their_uneven_bounds_and_never_cross_them(algorithm, dtype):
    low, high = (np.array(each, dtype) for each in ([-0.3, 0.1, 2, -700], [0.7, 0.1001, 2, -1]))
    builder = make_builder(algorithm, action="box")
    field = Field("action", "box", (2, 2), dtype, tuple(low.tolist()), tuple(high.tolist()))
    builder.spec = EnvSpec(builder.spec.observation, field)
    actor = builder.make_actor()
    act = make_runner(actor).for_batch(64)
    action = act(
        observations(builder, 64), *initial_state(actor, 64), 100 * noise_for(actor, 64)
    ).action
    assert (action.shape, action.dtype) == ((64, 2, 2), dtype)
    flat = action.reshape(64, 4)
    assert ((low <= flat) & (flat <= high)).all()
    np.testing.assert_allclose([flat.min(0), flat.max(0)], [low, high], rtol=1e-4)


def test_sac_warms_up_with_uniform_actions():
    builder, count = make_builder("sac", action="box"), 20_000
    actor = builder.make_actor()
    batch = {name: np.repeat(x, count, 0) for name, x in observations(builder, 1).items()}
    action = (
        make_runner(actor)
        .for_batch(count)(batch, *initial_state(actor, count), noise_for(actor, count))
        .action
    )
    shares = np.linspace(0, 1, 9)
    uniform = np.linspace(*builder.spec.action.bounds, 9)
    np.testing.assert_allclose(np.quantile(action, shares, axis=0), uniform, atol=0.06)


def test_all_batch_sizes_share_their_memory():
    builder = make_builder(action="box")
    actor, seen = builder.make_actor(), observations(builder, 64)
    runner, noise = make_runner(actor), noise_for(actor, 64)
    acts = {size: runner.for_batch(size) for size in range(1, 65)}
    expected, buffers = actor.act(seen, noise).action, {}
    for size in np.random.default_rng(0).permutation(list(acts)):
        part = {name: rows[:size] for name, rows in seen.items()}
        action = acts[size](part, *initial_state(actor, size), noise[:size]).action
        np.testing.assert_allclose(action, expected[:size], atol=1e-5)
        buffers[id(action.base)] = action.base.nbytes
    assert sum(buffers.values()) <= 2 * expected.numpy().nbytes
