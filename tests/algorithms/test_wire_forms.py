"""Unrolls, blocks and the pool lose nothing, and a frame is stored once."""

import dataclasses

import numpy as np
import pytest

from distributed.algorithms.replay import saved_replay
from distributed.algorithms.replay.batching import ShuffleBuffer
from distributed.algorithms.replay.saved_replay import SavedReplay
from distributed.envs.spec.fields import EnvSpec, Field
from distributed.experience.replay_rows import TransitionRows
from distributed.experience.unroll import ChoiceSpec, Unroll
from distributed.transport.items import pack, unpack
from tests.support.in_process import make_builder
from tests.support.unrolls import BOX_ACTION, NUMBERED, unroll_of

SIDE, STACK, LENGTH, WIDTH = 40, 4, 64, 2
LAYOUTS = {"hw": (SIDE, SIDE), "chw": (STACK, SIDE, SIDE), "hwc": (SIDE, SIDE, STACK)}
LAYOUTS["shwc"] = (STACK, SIDE, SIDE, 3)


def stacked(layout, endings=0.0):
    """Returns a spec, an unroll of stacked random frames, and the bytes of those frames."""
    unroll = unroll_of(LENGTH, WIDTH, endings=endings)
    numbers = unroll.observation["observation"]
    depth = 1 if layout == "hw" else STACK
    frame = (SIDE, SIDE, 3) if layout == "shwc" else (SIDE, SIDE)
    count = len(numbers) + WIDTH * (depth - 1)
    frames = np.random.default_rng(0).integers(0, 256, (count, *frame), np.uint8)
    images = frames[np.arange(len(numbers))[:, None] + WIDTH * np.arange(depth)]
    images = np.moveaxis(images, 1, -1) if layout == "hwc" else images
    camera = Field("eyes/left", "box", LAYOUTS[layout], "uint8", (0,), (255,), layout)
    observation = {"eyes/left": images.reshape(-1, *camera.shape), "observation": numbers}
    spec = EnvSpec((camera, *NUMBERED.observation), BOX_ACTION)
    return spec, dataclasses.replace(unroll, observation=observation), frames.nbytes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_unroll_arrives_whole_with_each_frame_once(layout):
    spec, unroll, frame_bytes = stacked(layout, endings=0.1)
    unroll.extras["state"] = np.ones((LENGTH, WIDTH, 3))
    message = pack({}, unroll.to_arrays(spec))
    arrived = Unroll.from_arrays(unpack(message).arrays, spec)
    np.testing.assert_equal(dataclasses.asdict(arrived), dataclasses.asdict(unroll))
    assert arrived.observation["eyes/left"].dtype == np.uint8
    assert frame_bytes < len(message) < 1.06 * frame_bytes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_arrive_whole_and_cost_little_more_than_their_frames(layout):
    spec, unroll, frame_bytes = stacked(layout, endings=0.02)
    form = TransitionRows(spec, ChoiceSpec.of(spec.action), 32, 0.9, 3)
    transitions = form.rows(unroll)
    blocks, _ = form.blocks(unroll)
    np.testing.assert_array_equal(form.samples(blocks), transitions)
    assert sum(map(len, blocks)) < 1.5 * frame_bytes


@pytest.mark.parametrize("layout", LAYOUTS)
def test_drawn_frames_are_compressed_in_unrolls_and_blocks_and_arrive_whole(layout):
    spec, unroll, frame_bytes = stacked(layout, endings=0.02)
    images = unroll.observation["eyes/left"]
    images[images > 4] = 200  # A few sprites on a plain background.
    message = pack({}, unroll.to_arrays(spec))
    arrived = Unroll.from_arrays(unpack(message).arrays, spec)
    np.testing.assert_array_equal(arrived.observation["eyes/left"], images)
    form = TransitionRows(spec, ChoiceSpec.of(spec.action), 32, 0.9, 3)
    blocks, _ = form.blocks(unroll)
    np.testing.assert_array_equal(form.samples(blocks), form.rows(unroll))
    assert max(len(message), sum(map(len, blocks))) < frame_bytes / 4
    with pytest.raises(ValueError):
        form.samples([blocks[0][:-9]])


def test_the_packer_sends_each_transition_once_in_full_blocks():
    builder = make_builder("sac", "SAC.n_step_returns = 1", env="Constant", action="box")
    builder.spec = NUMBERED
    packer, form = builder.make_packer(), builder.make_replay_rows()
    parts = [unroll_of(5, 1, seed, endings=0.2, invalid=0.2) for seed in range(9)]
    blocks = [block for unroll in parts for _, block in packer(unroll).items]
    rewards = np.concatenate([unroll.reward[unroll.valid] for unroll in parts])
    np.testing.assert_array_equal(form.samples(blocks)["reward"], rewards[: len(rewards) // 8 * 8])


def test_the_pool_gives_each_transition_once_and_breaks_blocks_up():
    numbered = np.arange(60_000).view([("number", np.int64)])
    pool = ShuffleBuffer([numbered[:4096]], np.random.default_rng(0))
    batches = [
        pool.exchange([numbered[at : at + 128]])[0]["number"] for at in range(4096, 59_000, 128)
    ]
    drawn = np.concatenate(batches)
    assert len(set(drawn)) == len(drawn)
    assert set(drawn) >= set(range(10_000))
    # Unmixed, a minibatch of 128 would come from four blocks of 32.
    assert min(len(set(batch // 32)) for batch in batches) > 64


def test_the_archive_keeps_the_newest_blocks_for_the_last_two_checkpoints(tmp_path, caplog):
    blocks = [b"block %d" % number for number in range(12)]
    archive, saved = SavedReplay(tmp_path, 4, ()), []
    for start in range(0, 12, 3):
        archive.add(blocks[start : start + 3])
        saved.append(archive.save())
        archive.commit()
    assert SavedReplay(tmp_path, 4, saved[-1]).load() == blocks[8:]
    assert SavedReplay(tmp_path, 4, saved[-2]).load() == blocks[5:9]
    assert len(list(tmp_path.iterdir())) == 3
    (tmp_path / saved[-1][0][0]).write_bytes(b"damaged")
    assert SavedReplay(tmp_path, 4, saved[-1]).load() == blocks[9:]
    assert "damaged" in caplog.text


def test_a_large_replay_is_written_as_it_grows_and_displaces_only_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(saved_replay, "SEGMENT_BYTES", 4)
    archive = SavedReplay(tmp_path, 2, ())
    archive.add([b"a", b"b"])
    committed = archive.save()
    archive.commit()
    for number in range(9):
        archive.add([b"%d---" % number])
    assert len(list(tmp_path.iterdir())) == 3
    assert SavedReplay(tmp_path, 2, committed).load() == [b"a", b"b"]
    assert SavedReplay(tmp_path, 2, archive.save()).load() == [b"7---", b"8---"]
