"""What the game needs from an emulator."""

from contextlib import AbstractContextManager
from typing import Protocol, runtime_checkable

from distributed.envs.spec.fields import Array

# The bits of the NES controller.
A, B, SELECT, START, UP, DOWN, LEFT, RIGHT = (1 << bit for bit in range(8))


class Console(Protocol):
    """One NES with the cartridge in, just switched on.

    Consoles may share an emulator, so everything but `close` must happen inside `in_use`.
    """

    ram: memoryview

    def in_use(self) -> AbstractContextManager[None]:
        """Gives this console the emulator. Waits while another thread's console has it."""

    def advance(self, buttons: int, *, draw: bool = True) -> None:
        """Runs one frame. `draw=False` allows the emulator to save the work of drawing it."""

    def screen(self) -> Array:
        """Returns the last frame as a new RGB array, 224 by 240: 8 pixels off each side."""

    def bookmark(self) -> None:
        """Remembers the present state."""

    def rewind(self) -> None:
        """Returns to the bookmark. `screen` is undefined until the next frame."""

    def close(self) -> None:
        """Frees what this console holds."""


@runtime_checkable
class SavingConsole(Console, Protocol):
    """A console that can return to any number of states, and not only to its bookmark."""

    def state(self) -> bytes:
        """Returns the present state, for `load`."""

    def load(self, state: bytes) -> None:
        """Returns to a state."""
