"""Streams frames into an mp4 file."""

import logging
import os
import select
import subprocess
import tempfile
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from distributed.config.errors import DeadlineError, RollcastError, SettingsError, missing_extra
from distributed.process.countdown import Countdown, wait_for_exit
from distributed.reporting.rgb_frames import as_rgb
from distributed.storage.atomic_files import PARTIAL_SUFFIX

DEFAULT_FPS = 30.0
_TIMEOUT_S = 30.0
_log = logging.getLogger(__name__)


class VideoWriter:
    """A context manager whose file appears when it is left without an error, if it had a frame.

    It runs imageio-ffmpeg's encoder itself, because that package's writer has no deadlines.
    """

    def __init__(self, path: Path, fps: float = DEFAULT_FPS) -> None:
        try:
            import imageio_ffmpeg

            self._ffmpeg = imageio_ffmpeg.get_ffmpeg_exe()
        except (ImportError, RuntimeError) as error:
            raise missing_extra("Recording a video", "video") from error
        if not 0 < fps < float("inf"):
            raise SettingsError(f"A video needs a frame rate above 0, not {fps}.")
        if path.is_dir():
            raise SettingsError(f"{path} is a folder. Name the video's file, such as play.mp4.")
        self._path, self._fps = path, fps
        self._partial = path.with_name(path.name + PARTIAL_SUFFIX)
        self._first, self._frames, self._has_changed = b"", 0, False
        self._encoder: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._partial.touch()
        except OSError as error:
            raise SettingsError(f"Cannot write the video {self._path}: {error}") from error
        self._messages = tempfile.TemporaryFile()
        return self

    def add(self, frame: ArrayLike) -> None:
        """Encodes an image, stretched to the size of the first. Waits at most 30 s."""
        image = as_rgb(frame)
        if self._encoder is None:
            self._encoder = self._start(*image.shape[:2])
        height, width = self._size
        if image.shape[:2] != self._size:
            rows = np.arange(height) * image.shape[0] // height
            columns = np.arange(width) * image.shape[1] // width
            image = image[np.ix_(rows, columns)]
        pixels = image.tobytes()
        self._first = self._first or pixels
        self._frames, self._has_changed = (
            self._frames + 1,
            self._has_changed or pixels != self._first,
        )
        self._send(memoryview(pixels))

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if self._encoder is not None:
                self._pipe.close()
                if kind is None:
                    self._finish(self._encoder)
        finally:
            if self._encoder is not None:
                self._encoder.kill()
                self._encoder.wait(_TIMEOUT_S)
            self._messages.close()
            self._partial.unlink(missing_ok=True)

    def _start(self, height: int, width: int) -> "subprocess.Popen[bytes]":
        self._size = (height, width)
        source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {self._fps} -i -"
        # Players want yuv420p, which needs even sides. One thread leaves the cores to training.
        target = (
            "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -pix_fmt yuv420p -c:v libx264 -preset veryfast "
            "-crf 20 -threads 1 -movflags +faststart -f mp4"
        )
        options = f"-y -loglevel error -filter_threads 1 {source} {target}".split()
        reading, writing = os.pipe()
        os.set_blocking(writing, False)
        self._pipe = os.fdopen(writing, "wb", buffering=0)
        try:
            return subprocess.Popen(
                [self._ffmpeg, *options, f"file:{self._partial}"],
                stdin=reading,
                stdout=subprocess.DEVNULL,
                stderr=self._messages,
                start_new_session=True,  # After Ctrl-C the caller decides what becomes of it.
            )
        except OSError as error:
            self._pipe.close()
            raise RollcastError(f"Cannot start ffmpeg to write {self._path}: {error}") from error
        finally:
            os.close(reading)

    def _send(self, pixels: memoryview) -> None:
        countdown = Countdown(_TIMEOUT_S)
        writable = select.poll()
        writable.register(self._pipe, select.POLLOUT)
        while pixels:
            while not writable.poll(1000 * min(1.0, countdown.left_s)):
                if not countdown.left_s:
                    raise self._stalled()
            try:
                pixels = pixels[self._pipe.write(pixels) or 0 :]
            except BrokenPipeError:
                raise self._failed() from None

    def _finish(self, encoder: "subprocess.Popen[bytes]") -> None:
        status = wait_for_exit(encoder, _TIMEOUT_S)
        if status != 0:
            raise self._stalled() if status is None else self._failed()
        self._partial.replace(self._path)
        if self._frames > 1 and not self._has_changed:
            _log.warning(
                "All %d frames of %s are alike. Unless the policy stands still, render() draws "
                "nothing here: try another SDL_VIDEODRIVER or MUJOCO_GL, or a display.",
                self._frames,
                self._path,
            )

    def _stalled(self) -> DeadlineError:
        return DeadlineError(
            f"ffmpeg made no progress on {self._path} for {_TIMEOUT_S:g} s. Check the disk."
        )

    def _failed(self) -> RollcastError:
        self._messages.seek(0)
        cause = self._messages.read().decode(errors="replace").strip()[-500:]
        return RollcastError(f"ffmpeg could not write {self._path}: {cause or 'it was stopped.'}")
