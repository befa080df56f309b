"""Shows an environment's pictures in a window, or streams them into an mp4 file."""

import contextlib
import fcntl
import logging
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distributed.config.errors import (
    DeadlineError,
    EnvError,
    RollcastError,
    SettingsError,
    missing_extra,
)
from distributed.process.deadlines import Countdown, wait_for_exit
from distributed.storage.atomic_files import PARTIAL_SUFFIX

DEFAULT_FPS = 30.0
_TIMEOUT_S = 30.0
_PIPE_BYTES = 2**20
_SMALLEST_SIDE = 480
_NO_DISPLAY = (
    "There is no display to open a window on{cause}. Record a file with --video instead, or "
    "connect with ssh -X."
)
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
        self._first = b""
        self._frames = 0
        self._has_changed = False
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
        self._frames = self._frames + 1
        self._has_changed = self._has_changed or pixels != self._first
        self._send(memoryview(pixels))

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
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
        with contextlib.suppress(OSError):  # With room for a frame, both sides work at once.
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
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


class Window:
    """A resizable window that opens with the first frame. Escape or Q closes it."""

    def __init__(self, title: str) -> None:
        # Without these, SDL would quietly draw to nowhere.
        ways = ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER")
        if sys.platform == "linux" and not any(map(os.environ.get, ways)):
            raise SettingsError(_NO_DISPLAY.format(cause=""))
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        import pygame

        try:
            pygame.display.init()
        except pygame.error as error:
            raise SettingsError(_NO_DISPLAY.format(cause=f" ({error})")) from error
        unseen = pygame.display.get_driver() in ("dummy", "offscreen")
        if unseen and not os.environ.get("SDL_VIDEODRIVER"):
            pygame.display.quit()
            raise SettingsError(_NO_DISPLAY.format(cause=" (the one named does not answer)"))
        self._title = title
        self._clock = pygame.time.Clock()
        self._closed = False

    def show(self, frame: ArrayLike, fps: float) -> bool:
        """Draws an image and waits for its turn. Returns False once the window is closed."""
        import pygame

        if self._closed:
            return False
        image = as_rgb(frame)
        height, width = image.shape[:2]
        pygame.display.init()  # An environment that draws with pygame may have shut it down.
        screen = pygame.display.get_surface()
        if screen is None:
            zoom = max(1, -(-_SMALLEST_SIDE // max(height, width)))
            screen = pygame.display.set_mode((zoom * width, zoom * height), pygame.RESIZABLE)
            pygame.display.set_caption(self._title)
        for event in pygame.event.get():
            pressed = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or pressed in (pygame.K_ESCAPE, pygame.K_q):
                self.close()
                return False
        picture = pygame.image.frombuffer(image.tobytes(), (width, height), "RGB")
        place = picture.get_rect().fit(screen.get_rect())
        screen.fill("black")
        screen.blit(pygame.transform.scale(picture, place.size), place)
        pygame.display.flip()
        self._clock.tick(fps)
        return True

    def close(self) -> None:
        import pygame

        self._closed = True
        pygame.display.quit()


def as_rgb(frame: ArrayLike) -> NDArray[np.uint8]:
    """Returns a grey, RGB or RGBA image as bytes of shape [height, width, 3].

    Floats that all lie within [0, 1] are scaled to [0, 255].
    """
    image = np.asarray(frame)
    if image.ndim == 2:
        image = image[..., None]
    is_image = image.ndim == 3 and image.size and image.shape[2] in (1, 3, 4)
    if not is_image or image.dtype.kind not in "buif":
        raise EnvError(
            f"The environment rendered {type(frame).__name__} of shape {image.shape}, not an "
            "image. With render_mode='rgb_array', render() must return [height, width, 3] pixels."
        )
    if image.dtype != np.uint8:
        scale = 255 if image.dtype.kind in "bf" and np.nanmax(image) <= 1 else 1
        image = np.clip(np.nan_to_num(image * float(scale)).round(), 0, 255).astype(np.uint8)
    return np.ascontiguousarray(image.repeat(3, axis=2) if image.shape[2] == 1 else image[..., :3])
