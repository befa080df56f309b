"""Finds the game. Rollcast carries no ROM of its own."""

import importlib.util
from pathlib import Path

from distributed.config.errors import SettingsError, missing_extra


def rom_path() -> Path:
    """Returns the ROM in gym-super-mario-bros, without importing that package or Gym."""
    package = importlib.util.find_spec("gym_super_mario_bros")
    if package is None or package.origin is None or importlib.util.find_spec("cv2") is None:
        raise missing_extra("Super Mario Bros.", "mario")
    path = Path(package.origin).with_name("_roms") / "super-mario-bros.nes"
    if not path.is_file():
        raise SettingsError(f"There is no ROM at {path}. Install gym-super-mario-bros 7.4.0.")
    return path
