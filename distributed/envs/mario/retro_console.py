"""The fast back end: any number of consoles that take turns on stable-retro's emulator."""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import stable_retro

from distributed.config.errors import DeadlineError
from distributed.envs.mario import console
from distributed.envs.spec.fields import Array

_LIBRETRO_SYSTEM_RAM = 2
_RAM_BYTES = 0x800
_FRAME_COUNTER = 0x09
_TURN_TIMEOUT_S = 60
_WARM_UP_FRAMES = 3  # Until the game has cleared RAM, which this emulator starts at 0xFF.

_BUTTON_ORDER = (
    *(console.B, 0, console.SELECT, console.START),
    *(console.UP, console.DOWN, console.LEFT, console.RIGHT, console.A),
)
_MASKS = [
    np.array([bool(buttons & bit) for bit in _BUTTON_ORDER], np.uint8) for buttons in range(256)
]

# A Game Genie code that makes the byte at $8166 read as 1. Below the status bar the game sets the
# vertical scroll ($2005) to 0; this sends that 0 to $2001 instead, which switches drawing off
# until the next frame. It takes the same cycles and touches no RAM, so play is unchanged.
_STOP_DRAWING = "PATATP"

_turn = threading.RLock()


class _Emulator:
    """The process's one emulator: a libretro core keeps its state in globals."""

    def __init__(self, rom: Path) -> None:
        self.core = stable_retro.RetroEmulator(str(rom))
        # Opening the core's library again gives the loaded copy, and so its RAM without a copy.
        memory = ctypes.CDLL(stable_retro.get_core_path("Nes")).retro_get_memory_data
        memory.restype = ctypes.POINTER(ctypes.c_ubyte * _RAM_BYTES)
        self.ram = memoryview(memory(_LIBRETRO_SYSTEM_RAM).contents).cast("B")
        for _ in range(_WARM_UP_FRAMES):
            self.core.step()
        self.power_on: bytes = self.core.get_state()
        self.loaded: RetroConsole | None = None
        self._drawing = True

    def run_frame(self, buttons: int, draw: bool) -> None:
        if draw and not self._drawing:
            self.core.clear_cheats()
        elif self._drawing and not draw:
            self.core.add_cheat(_STOP_DRAWING)
        self._drawing = draw
        self.core.set_button_mask(_MASKS[buttons], 0)
        self.core.step()


_shared_emulator = functools.cache(_Emulator)


@contextlib.contextmanager
def _taking_turn() -> Iterator[None]:
    if not _turn.acquire(timeout=_TURN_TIMEOUT_S):
        raise DeadlineError(
            f"Another thread has held the NES emulator for {_TURN_TIMEOUT_S} s. "
            "Give the environments their own processes with Env.workers."
        )
    try:
        yield
    finally:
        _turn.release()


class RetroConsole:
    """A `SavingConsole` whose state is swapped into the emulator when it is not there already."""

    def __init__(self, rom: Path) -> None:
        with _taking_turn():
            self._emulator = _shared_emulator(rom)
        self.ram = self._emulator.ram
        self._state = self._bookmark = self._emulator.power_on
        self._buttons = 0
        self._drawn = False

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        emulator = self._emulator
        with _taking_turn():
            if emulator.loaded is not self:
                if emulator.loaded is not None:
                    emulator.loaded._state = emulator.core.get_state()
                emulator.core.set_state(self._state)
                emulator.loaded = self
                self._drawn = False
            yield

    def advance(self, buttons: int, *, draw: bool = True) -> None:
        counted = self.ram[_FRAME_COUNTER]
        self._emulator.run_frame(buttons, draw)
        self._buttons = buttons
        # When the game lags it misses a frame's set-up, and drawing stays as it was left.
        self._drawn = draw and (self._drawn or self.ram[_FRAME_COUNTER] != counted)

    def screen(self) -> Array:
        core = self._emulator.core
        if not self._drawn:  # Show the next frame instead, and then undo it.
            state = core.get_state()
            self._emulator.run_frame(self._buttons, draw=True)
            core.set_state(state)
        screen: Array = core.get_screen()
        return screen

    def bookmark(self) -> None:
        self._bookmark = self.state()

    def rewind(self) -> None:
        self.load(self._bookmark)

    def state(self) -> bytes:
        return bytes(self._emulator.core.get_state())

    def load(self, state: bytes) -> None:
        self._emulator.core.set_state(state)
        self._drawn = False

    def close(self) -> None:
        """Does nothing: the emulator serves the whole process."""
