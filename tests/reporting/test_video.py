import sys

import imageio_ffmpeg
import numpy as np
import pytest

from distributed.config.errors import DeadlineError, EnvError, RollcastError, SettingsError
from distributed.reporting.plots import video
from distributed.reporting.plots.video import VideoWriter

BLACK = np.zeros((300, 300, 3), np.uint8)


def test_frames_of_odd_size_and_any_kind_come_back(tmp_path):
    path = tmp_path / "new folder" / "-é: 100%.mp4"
    with VideoWriter(path, fps=12.5) as writer:
        writer.add(np.full((33, 47, 3), (200, 0, 0), np.uint8))
        writer.add(np.full((33, 47), 0.5))
        writer.add(np.full((10, 90, 4), (0, 0, 200, 255)))
        assert not path.exists()
    assert list(path.parent.iterdir()) == [path]
    about, *frames = imageio_ffmpeg.read_frames(path)
    assert (about["size"], about["fps"]) == ((48, 34), 12.5)
    centres = [np.frombuffer(frame, np.uint8).reshape(34, 48, 3)[16, 20] for frame in frames]
    np.testing.assert_allclose(centres, [(200, 0, 0), (128, 128, 128), (0, 0, 200)], atol=8.0)


@pytest.mark.parametrize("frame", [None, "text", np.zeros(5), np.zeros((4, 4, 2))])
def test_a_bad_frame_is_explained_and_the_earlier_video_stays(tmp_path, frame):
    path = tmp_path / "play.mp4"
    path.write_bytes(b"earlier")
    with pytest.raises(EnvError, match="not an image"), VideoWriter(path) as writer:
        writer.add(BLACK)
        writer.add(frame)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"earlier")]


def test_no_frames_leave_no_file(tmp_path):
    with VideoWriter(tmp_path / "play.mp4"):
        pass
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("script", "timeout_s", "error", "message"),
    [
        ("exec sleep 60", 0.1, DeadlineError, "no progress"),
        ("echo disk full >&2; exit 1", 30, RollcastError, "disk full"),
    ],
)
def test_a_stuck_or_failing_encoder_is_reported(
    tmp_path, monkeypatch, script, timeout_s, error, message
):
    encoder = tmp_path / "encoder"
    encoder.write_text(f"#!/bin/sh\n{script}\n")
    encoder.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(encoder))
    monkeypatch.setattr(video, "_TIMEOUT_S", timeout_s)
    with pytest.raises(error, match=message), VideoWriter(tmp_path / "play.mp4") as writer:
        writer.add(BLACK)
    assert list(tmp_path.iterdir()) == [encoder]


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(SettingsError, match="'video' extra"):
        VideoWriter(tmp_path / "play.mp4")


@pytest.mark.parametrize(
    ("shades", "warns"), [((0, 0, 0), True), ((0, 0, 9), False), ((0,), False)]
)
def test_a_video_whose_frames_are_all_alike_is_warned_of(tmp_path, caplog, shades, warns):
    with VideoWriter(tmp_path / "play.mp4") as writer:
        for shade in shades:
            writer.add(np.full((16, 16, 3), shade, np.uint8))
    assert ("are alike" in caplog.text) == warns
