"""Shows frames on the screen, at a steady pace."""

import os
import sys

from numpy.typing import ArrayLike

from distributed.config.errors import SettingsError
from distributed.reporting.rgb_frames import as_rgb

_SMALLEST_SIDE = 480
_NO_DISPLAY = (
    "There is no display to open a window on{cause}. Record a file with --video instead, or "
    "connect with ssh -X."
)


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
