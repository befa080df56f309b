"""Checkpoints of agents."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support.in_process import Collector, make_agent, make_builder, weights_of

CASES = {
    "ppo": ["Policy.share_features_extractor = False"],
    "sac": ["SAC.normalize_observations = True", "SAC.gradient_steps = 2"],
}


@pytest.mark.parametrize("algorithm", CASES)
def test_a_restored_agent_makes_the_same_next_update(algorithm, tmp_path):
    builder = make_builder(algorithm, *CASES[algorithm], observation="dict", action="box")
    agent, collector, prefix = make_agent(builder), Collector(builder), str(tmp_path / "variables")
    saved, _ = agent.update(collector.experience(weights_of(agent)), 0.0)
    agent.save(prefix)
    experience = collector.experience(saved)
    expected = agent.update(experience, 0.5)

    other = make_agent(builder, seed=1)
    other.restore(prefix, everything=False)
    np.testing.assert_array_equal(weights_of(other), saved)
    assert other.train_step_counter.numpy() == 0
    assert not np.array_equal(other.update(experience, 0.5).weights, expected.weights)

    other.restore(prefix, everything=True)
    np.testing.assert_equal(other.update(experience, 0.5), expected)


def test_another_network_is_not_restored(tmp_path):
    make_agent(make_builder()).save(str(tmp_path / "variables"))
    for widths in ([16], [32, 32]):
        agent = make_agent(make_builder("ppo", f"Policy.net_arch = {widths}"))
        with pytest.raises((ValueError, AssertionError)):
            agent.restore(str(tmp_path / "variables"), everything=False)


def stored_variables(folder):
    """Lists each variable's key and shape; of Adam's two moments, only the first."""
    lines = []
    for algorithm, action in (("ppo", "box"), ("ppo", "multi_discrete"), ("sac", "box")):
        builder = make_builder(algorithm, *CASES[algorithm], observation="dict", action=action)
        make_agent(builder).save(str(folder / "variables"))
        for key, shape in tf.train.list_variables(str(folder / "variables")):
            key = key.removesuffix("/.ATTRIBUTES/VARIABLE_VALUE")
            if not key.endswith("/v"):
                lines.append(f"{algorithm} {key} {shape}")
    return sorted(set(lines))


def test_the_keys_in_a_checkpoint_never_change(tmp_path, request):
    """Stored runs must open in every later release, and keys follow the attributes' names."""
    pinned = request.path.with_name("checkpoint_keys.txt").read_text().splitlines()
    assert stored_variables(tmp_path) == pinned
