"""The rules of one stage, read from the game's RAM. They are gym-super-mario-bros's rules."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, cast

from distributed.config.errors import EnvError
from distributed.envs.mario.console import LEFT, START, Console, SavingConsole
from distributed.envs.mario.maze import Maze, Place
from distributed.envs.spec.fields import Array

# Addresses in RAM.
PLAYER_STATE = 0x000E
IN_THE_AIR = 0x001D
X_PAGE, X_IN_PAGE = 0x006D, 0x0086
Y_PAGE, Y_IN_PAGE = 0x00B5, 0x00CE
AREA_DATA = slice(0x00E7, 0x00E9)  # Points to the layout of the present area.
PIPE_TIMER = 0x06DE
STAGE, WORLD, AREA = 0x075C, 0x075F, 0x0760
GAME_MODE = 0x0770
TITLE_CARD_TIMER = 0x07A0
CLOCK_DIGITS = slice(0x07F8, 0x07FB)

# What they hold.
_DEAD_STATES = frozenset({0x06, 0x0B})
_CUTSCENE_STATES = frozenset({0x00, 0x01, 0x02, 0x03, 0x05, 0x07})
_ON_FLAGPOLE = 0x04
_VISIBLE_Y_PAGE = 1
_CASTLE_WON = 2

_WORLDS_WITH_PIPE_SCENE = (1, 2, 4, 7)  # The walk into stage 2 counts as an area of its own.
_LONGEST_STRIDE = 5
_SHORTEST_LOOP = 512
_LONGEST_JUMP = 256  # A swim counts as one jump.
_MAZE_GRID = 8  # A step or two, so that the first moves to the left are paid.
_DEATH_PENALTY = 25
_REWARD_LIMIT = 15
_LONGEST_WAIT_FRAMES = 5_000

Ending = Literal["flag", "death", "time_out", "loop"]


class SavedGame(NamedTuple):
    """A moment of an episode, from which another can go on."""

    state: bytes
    furthest: dict[bytes, int]
    distance: int


class Game:
    """One stage with one life, on a console that it boots and then owns.

    With `new_ground`, a move pays only beyond the furthest point of its area, a fatal jump gives
    back what it earned, being sent back by a maze is a death, and the way through a maze is paid.

    Attributes:
        maze: What the episodes so far have found of the way.
        ending: How the episode ended; None while it goes on.
        distance: The furthest x position of the episode.
        progress: Pixels moved right, or along a maze's way. Unlike x, pipes leave it alone.
    """

    def __init__(self, console: Console, stage: str, new_ground: bool = False) -> None:
        self._new_ground = new_ground
        self.console = console
        self.stage = stage
        self.maze = Maze()
        self._ram = console.ram
        with console.in_use():
            self._boot()
            console.bookmark()
            self._first_screen = console.screen()
        self.restart()

    def restart(self, idle_frames: int = 0) -> Array:
        """Returns to the stage's first frame, waits for `idle_frames`, and gives the screen."""
        with self.console.in_use():
            self.console.rewind()
            for _ in range(idle_frames):
                self.console.advance(0)
            screen = self.console.screen() if idle_frames else self._first_screen
            self._begin({bytes(self._ram[AREA_DATA]): self._x()}, self._x())
        return screen

    def place(self, grid: int) -> Place | None:
        """Returns the square of `grid` pixels where Mario stands, or None in the air."""
        with self.console.in_use():
            if self._ram[IN_THE_AIR]:
                return None
            area = bytes(self._ram[AREA_DATA])
            return Place(area, self._x() // grid * grid, self._ram[Y_IN_PAGE] // grid * grid)

    def save(self) -> SavedGame | None:
        """Returns the present moment, if the console can keep it."""
        console = self.console
        if not isinstance(console, SavingConsole):
            return None
        with console.in_use():
            return SavedGame(console.state(), self._furthest.copy(), self.distance)

    def go_on_from(self, saved: SavedGame) -> Array:
        """Returns to a saved moment, and gives the screen."""
        console = cast(SavingConsole, self.console)
        with console.in_use():
            console.load(saved.state)
            self._begin(saved.furthest.copy(), saved.distance)
            return self.console.screen()

    def _begin(self, furthest: dict[bytes, int], distance: int) -> None:
        self._last_x = self._x()
        self._last_clock = self._clock()
        self._furthest = furthest
        self._has_looped = False
        self._gained_in_air = 0
        self._held = 0
        self.ending: Ending | None = None
        self.distance = distance
        self.progress = 0
        self.maze.begin(self.place(_MAZE_GRID))

    def play(self, buttons: int, frames: int, delay: int = 0) -> tuple[int, Array]:
        """Holds `buttons` for `frames` frames or to the end; gives the reward and the screen.

        The first `delay` frames keep the buttons that were held before.
        """
        reward = 0
        with self.console.in_use():
            for frame in range(1, frames + 1):
                if frame > delay:
                    self._held = buttons
                self.console.advance(self._held, draw=frame == frames)
                reward += self._score_frame()
                self.ending = self._ending()
                if self.ending:
                    break
                self._skip_cutscene()
            return reward, self.console.screen()

    def _x(self) -> int:
        # A maze can send Mario back to just before the stage's start.
        return int.from_bytes((self._ram[X_PAGE], self._ram[X_IN_PAGE]), signed=True)

    def _clock(self) -> int:
        hundreds, tens, ones = self._ram[CLOCK_DIGITS]
        return 100 * hundreds + 10 * tens + ones

    def _is_dead(self) -> bool:
        return self._ram[PLAYER_STATE] in _DEAD_STATES or self._ram[Y_PAGE] > _VISIBLE_Y_PAGE

    def _score_frame(self) -> int:
        """Returns the last frame's reward: pixels gained, less clock ticks, less a death."""
        x = self._x()
        clock = self._clock()
        stride = x - self._last_x
        ticks = max(self._last_clock - clock, 0)
        self._last_x = x
        self._last_clock = clock
        was_moved = abs(stride) > _LONGEST_STRIDE  # By a pipe or a maze.
        if was_moved:
            stride = 0
        else:
            self.distance = max(self.distance, x)
        detour_saved = 0
        if self._new_ground:
            stride = self._ground_gained(x, was_moved)
            detour_saved = self._follow_maze()
            self._gained_in_air = self._gained_in_air + stride if self._ram[IN_THE_AIR] else 0
        self.progress += stride + detour_saved
        has_failed = self._is_dead() or self._has_looped
        reward = max(stride - ticks - _DEATH_PENALTY * has_failed, -_REWARD_LIMIT)
        # Otherwise a long leap into a pit pays more than a short one onto a ledge.
        return reward + detour_saved - has_failed * min(self._gained_in_air, _LONGEST_JUMP)

    def _ground_gained(self, x: int, was_moved: bool) -> int:
        area = bytes(self._ram[AREA_DATA])
        furthest = self._furthest.get(area, x)
        self._furthest[area] = max(furthest, x)
        self._has_looped = was_moved and x < furthest - _SHORTEST_LOOP
        return 0 if was_moved else max(0, x - furthest)

    def _follow_maze(self) -> int:
        """Returns the pixels that the last frame took off the detour. A wrong way is a loop."""
        if self._has_looped:
            self.maze.note_loop()
            return 0
        detour_saved = self.maze.move_to(self.place(_MAZE_GRID))
        # Mario may always turn back, which is how a place that seems wrong is found to be right.
        self._has_looped = self.maze.is_wrong_way and not self._held & LEFT
        # After a detour, the way on passes below or above ground that was paid for already.
        self._furthest[bytes(self._ram[AREA_DATA])] -= detour_saved
        return detour_saved

    def _ending(self) -> Ending | None:
        if self._ram[PLAYER_STATE] == _ON_FLAGPOLE or self._ram[GAME_MODE] == _CASTLE_WON:
            return "flag"
        if self._is_dead():
            return "death" if self._clock() else "time_out"
        return "loop" if self._has_looped else None

    def _in_cutscene(self) -> bool:
        return self._ram[PLAYER_STATE] in _CUTSCENE_STATES

    def _skip_cutscene(self) -> None:
        """Hurries through pipes and the like, where the buttons do nothing."""
        if 1 < self._ram[PIPE_TIMER] < 255:
            self._ram[PIPE_TIMER] = 1
        if self._in_cutscene():
            for _ in self._while(self._in_cutscene):
                self._ram[TITLE_CARD_TIMER] = 0
                self.console.advance(0)

    def _boot(self) -> None:
        """Goes from power-on to the first tick of the stage's clock."""
        world, stage = map(int, self.stage.split("-"))
        area = stage + (stage > 1 and world in _WORLDS_WITH_PIPE_SCENE)
        console = self.console
        ram = self._ram
        console.advance(START)
        console.advance(0)
        for _ in self._while(lambda: self._clock() == 0):
            console.advance(START)
            ram[WORLD], ram[STAGE], ram[AREA] = world - 1, stage - 1, area - 1
            console.advance(0)
            ram[TITLE_CARD_TIMER] = 0
        full_clock = self._clock()
        for _ in self._while(lambda: self._clock() >= full_clock):
            console.advance(START)
            console.advance(0)

    def _while(self, condition: Callable[[], bool]) -> Iterator[None]:
        """Loops while `condition` holds, but not for ever."""
        for _ in range(_LONGEST_WAIT_FRAMES):
            if not condition():
                return
            yield
        raise EnvError(
            f"Stage {self.stage} did not give Mario control within {_LONGEST_WAIT_FRAMES} frames. "
            "Reinstall gym-super-mario-bros 7.4.0, whose ROM these rules are for."
        )
