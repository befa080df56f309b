"""The reference back end: nes-py, the emulator under gym-super-mario-bros."""

import contextlib
import io
from pathlib import Path

import numpy as np

from distributed.envs.spec import Array

with contextlib.redirect_stderr(io.StringIO()):  # Gym prints a notice when it is imported.
    import nes_py


class NesPyConsole:
    """A `Console` with an emulator of its own."""

    def __init__(self, rom: Path) -> None:
        self._nes = nes_py.NESEnv(str(rom))
        self._nes.reset()
        self.ram = memoryview(self._nes.ram)

    def in_use(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def advance(self, buttons: int, *, draw: bool = True) -> None:
        self._nes.step(buttons)

    def screen(self) -> Array:
        return np.ascontiguousarray(self._nes.screen[8:-8, 8:-8])

    def bookmark(self) -> None:
        self._nes._backup()

    def rewind(self) -> None:
        self._nes.reset()

    def close(self) -> None:
        self._nes.close()
