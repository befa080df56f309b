"""Checkpoints of agents, and saved replay."""

import struct

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from distributed.algorithms.in_process import Collector
from distributed.algorithms.replay.saved_replay import SavedReplay
from distributed.config.errors import SettingsError
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.experience.replay_rows import TransitionRows
from distributed.experience.unroll import ChoiceSpec
from tests.support.in_process import make_agent, make_builder, weights_of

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
    builders = [
        make_builder(algorithm, *CASES[algorithm], observation="dict", action=action)
        for algorithm, action in (("ppo", "box"), ("ppo", "multi_discrete"), ("sac", "box"))
    ]
    builders += [
        make_builder(x, f"{x.upper()}.learning_rate = None", action="box") for x in ("ppo", "sac")
    ]
    for builder in builders:
        algorithm = builder.config.run.algorithm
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


def stored_segment(folder, block, version):
    """Spells the file out, so that it stays version 1's whatever becomes of the writer."""
    arrays = {
        "format_version": np.array([version]),
        "blocks": np.frombuffer(block, np.uint8),
        "lengths": np.array([len(block)]),
    }
    safetensors.numpy.save_file(arrays, folder / "old.blocks")
    return SavedReplay(folder, 4, [("old.blocks", 1)])


def test_replay_saved_in_format_version_1_opens_whole(tmp_path):
    camera = Field("camera", "box", (40, 40, 2), "uint8", (0,), (255,), "hwc")
    speed = Field("speed", "box", (1,), "float32", (-9,), (9,))
    spec = EnvSpec((camera, speed), Field("action", "box", (2,), "float32", (-1,), (1,)))
    # The choice, reward and discount; then each leaf before and after; then the image planes.
    record = struct.pack("<2f f f 4i 2f", 0.5, -0.5, 3.0, 0.75, 0, 1, 1, 2, 7.0, 8.0)
    planes = b"".join(bytes([shade]) * 40 * 40 for shade in (10, 20, 30))

    (step,) = TransitionRows(spec, ChoiceSpec.of(spec.action), 1, 1, 1).samples(
        stored_segment(tmp_path, record + planes, 1).load()
    )
    assert (step["choice"].tolist(), step["reward"], step["discount"]) == ([0.5, -0.5], 3.0, 0.75)
    assert (step["leaf_0"] == np.reshape([10, 20, 20, 30], (2, 1, 1, 2))).all()
    assert step["leaf_1"].tolist() == [[7.0], [8.0]]


def test_replay_of_a_later_format_is_refused_and_not_taken_for_damaged(tmp_path):
    with pytest.raises(SettingsError, match="format version 3"):
        stored_segment(tmp_path, b"block", 3).load()


def test_saved_replay_outlives_a_change_of_the_wire_protocol(tmp_path, monkeypatch):
    archive = SavedReplay(tmp_path, 4, ())
    archive.add([b"block"])
    segments = archive.save()
    monkeypatch.setattr("distributed.transport.items.PROTOCOL_VERSION", 99)
    assert SavedReplay(tmp_path, 4, segments).load() == [b"block"]
