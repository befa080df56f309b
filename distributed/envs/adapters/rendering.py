"""Gets pictures from environments on machines that may have no display."""

import functools
import logging
import math
import numbers
import os
import subprocess
import sys
from typing import Any

import numpy as np

from distributed.config.errors import Interrupted
from distributed.envs.spec.fields import Array

_GL_PROBE = """
import mujoco, mujoco.{backend} as backend
context = backend.GLContext(16, 16)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 100).free()
context.free()
"""
_POOL_GL_PROBE = """
import envpool
pool = envpool.make_gymnasium("InvertedPendulum-v4", render_mode="rgb_array")
pool.reset()
pool.render()
"""
_MUJOCO_POOL_MODULES = ("envpool.mujoco", "mujoco_", "metaworld_", "myosuite_", "robotics_")
_GL_PROBE_TIMEOUT_S = 15
_FIRST_SDL_WITH_OFFSCREEN = (2, 26)


def prepare_pygame() -> None:
    """Makes pygame quiet and independent of a display. Call it before pygame is imported."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # Or SDL would swallow SIGTERM.
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def prefer_offscreen_driver() -> None:
    """Switches a loaded pygame from SDL's "dummy" driver, under which highway-env is blank."""
    pygame = sys.modules.get("pygame")
    has_offscreen = pygame and pygame.get_sdl_version() >= _FIRST_SDL_WITH_OFFSCREEN
    if has_offscreen and os.environ.get("SDL_VIDEODRIVER") == "dummy":
        os.environ["SDL_VIDEODRIVER"] = "offscreen"


def install_gl_selection() -> None:
    """Has an OpenGL back end chosen before dm_control picks GLFW, even with no display."""
    sys.meta_path.insert(0, _BeforeDmControl())


class _BeforeDmControl:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "dm_control._render":
            _select_gl_backend()


def guard_mujoco(env: Any) -> None:
    """Makes a MuJoCo environment render None, not abort, where OpenGL does not work."""
    base = env.unwrapped
    if hasattr(base, "mujoco_renderer"):
        render = base.render
        base.render = lambda: render() if _select_gl_backend() else None


def can_pool_render(pool: Any) -> bool:
    """Whether an EnvPool can render. Its own MuJoCo ends a process that has no OpenGL."""
    is_mujoco = any(base.__module__.startswith(_MUJOCO_POOL_MODULES) for base in type(pool).__mro__)
    return not is_mujoco or _pools_have_gl()


def frame_rate_of(env: Any) -> float | None:
    """Returns the pictures per second that the environment declares, if it does."""
    rate = (getattr(env, "metadata", None) or {}).get("render_fps")
    return float(rate) if isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf else None


def picture_of(env: Any) -> Array | None:
    """Returns a copy of the environment's RGB picture, or None if it gives none."""
    if getattr(env, "render_mode", None) is None and "render_mode" in vars(env.unwrapped):
        return None
    try:
        picture = np.array(env.render())
    except NotImplementedError:
        return None
    except Interrupted:
        raise
    except Exception as error:  # A lost video is no reason to lose a run.
        logging.warning("The environment cannot render: %r", error)
        return None
    if picture.ndim != 3 or picture.shape[2] not in (3, 4):
        return None
    if picture.flags.c_contiguous and picture.shape[2] == 3:
        return picture.astype(np.uint8, copy=False)
    # pygame's are transposed, and NumPy copies those twice as fast a channel at a time.
    rgb = np.empty((*picture.shape[:2], 3), np.uint8)
    for channel in range(3):
        rgb[..., channel] = picture[..., channel]
    return rgb


@functools.cache
def _select_gl_backend() -> bool:
    """Tries each back end in a process of its own, because a broken one may abort."""
    chosen = os.environ.get("MUJOCO_GL")
    for backend in ("egl", "osmesa", "glfw"):
        if chosen and backend != chosen:
            continue
        if _succeeds(_GL_PROBE.format(backend=backend), MUJOCO_GL=backend):
            os.environ["MUJOCO_GL"] = backend
            return True
    logging.warning("MuJoCo cannot render without OpenGL. Install EGL or OSMesa for videos.")
    return False


@functools.cache
def _pools_have_gl() -> bool:
    if not (works := _succeeds(_POOL_GL_PROBE)):
        logging.warning(
            "EnvPool cannot render MuJoCo without OpenGL. For videos, install EGL and set "
            "LD_PRELOAD=libEGL.so.1."
        )
    return works


def _succeeds(code: str, **variables: str) -> bool:
    try:
        subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | variables,
            cwd="/",  # No file of the user's may stand in for a package.
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GL_PROBE_TIMEOUT_S,
            check=True,
        )
    except subprocess.SubprocessError:
        return False
    return True
