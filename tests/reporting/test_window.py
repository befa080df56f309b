import numpy as np
import pygame
import pytest

from distributed.config.errors import SettingsError
from distributed.reporting.plots.video import Window


def test_frames_are_shown_until_the_window_is_closed(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    frame = np.zeros((30, 60, 3), np.uint8)
    frame[:, 30:] = (255, 0, 0)
    window = Window("Toy")
    assert window.show(frame, fps=1000)
    screen = pygame.display.get_surface()
    assert screen.get_size() == (480, 240)
    assert [screen.get_at((x, 100))[:3] for x in (100, 400)] == [(0, 0, 0), (255, 0, 0)]
    pygame.event.post(pygame.event.Event(pygame.QUIT))
    assert not window.show(frame, fps=1000)
    assert not window.show(frame, fps=1000)
    window.close()


def test_no_display_points_to_video(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(SettingsError, match="--video"):
        Window("Toy")
