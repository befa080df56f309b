"""The reference back end: nes-py, the emulator under gym-super-mario-bros."""

import contextlib
import io
from pathlib import Path

import cv2
import numpy as np

from distributed.envs.spec.fields import Array

with contextlib.redirect_stderr(io.StringIO()):  # Gym prints a notice when it is imported.
    import nes_py

# nes-py works out sizes from these bytes, which under NumPy 2 would overflow.
nes_py._rom.ROM.header = property(lambda rom: rom.raw_data[:16].astype(int))

# Each colour of the game as nes-py shows it and as stable-retro does. With one palette for both,
# a policy can change back ends.
_RETRO_COLOURS = {
    0x004058: 0x183C58, 0x0058F8: 0x2038E8, 0x007800: 0x004400, 0x008888: 0x008088,
    0x00FCFC: 0x98FCF0, 0x3CBCFC: 0x38BCF8, 0x6888FC: 0x5894F8, 0x7C7C7C: 0x707470,
    0x881400: 0x780800, 0xAC7C00: 0x887000, 0xB8F818: 0x80D010, 0xB8F8B8: 0xA8F0B8,
    0xBCBCBC: 0xB8BCB8, 0xE40058: 0xE00058, 0xE45C10: 0xC84C08, 0xF0D0B0: 0xF8BCB0,
    0xF83800: 0xD82800, 0xF85898: 0xF874B0, 0xFCA044: 0xF89838, 0xFCE0A8: 0xF8D8A8,
    0xFCFCFC: 0xF8FCF8,
}  # fmt: skip


def _colour_codes(bgra: Array) -> Array:
    """Returns a 16-bit number for each pixel."""
    return cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR565).view(np.uint16)[..., 0]


def _palette() -> Array:
    """Returns the 0xRRGGBB to show for each colour code."""
    every_code = np.arange(1 << 16, dtype=np.uint16).view(np.uint8).reshape(1, -1, 2)
    palette: Array = cv2.cvtColor(every_code, cv2.COLOR_BGR5652BGRA).view("<u4").ravel()
    given = np.array(list(_RETRO_COLOURS), "<u4").view(np.uint8).reshape(1, -1, 4)
    palette[_colour_codes(given)] = list(_RETRO_COLOURS.values())
    return palette


_PALETTE = _palette()


class NesPyConsole:
    """A `Console` with an emulator of its own."""

    def __init__(self, rom: Path) -> None:
        self._nes = nes_py.NESEnv(str(rom))
        self._nes.reset()
        self.ram = memoryview(self._nes.ram)
        # nes-py's RGB array is a reversed view, slow to copy, of this BGRA memory.
        blue = self._nes.screen[8:-8, 8:-8, 2]
        self._bgra = np.lib.stride_tricks.as_strided(blue, (*blue.shape, 4), (*blue.strides, 1))

    def in_use(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def advance(self, buttons: int, *, draw: bool = True) -> None:
        self._nes.step(buttons)

    def screen(self) -> Array:
        shown = _PALETTE.take(_colour_codes(self._bgra))
        return cv2.cvtColor(shown[..., None].view(np.uint8), cv2.COLOR_BGRA2RGB)

    def bookmark(self) -> None:
        self._nes._backup()

    def rewind(self) -> None:
        self._nes.reset()

    def close(self) -> None:
        self._nes.close()
