"""Finds the way through a maze from the moves that episodes have made."""

import collections
import heapq
import math
from typing import NamedTuple

_LOOP_LEEWAY = 128  # Where a loop catches Mario depends on his place on the screen.
_DETOUR_LEEWAY = 64


class Place(NamedTuple):
    """A square of a stage, by its top left corner."""

    area: bytes
    x: int
    y: int


class Maze:
    """Knows the way on, once episodes have looped and one has got past every loop.

    A place's detour is the fewest pixels to the left on any known way from it to the furthest
    place. A move earns what it takes off the detour. This is potential-based shaping (Ng et al.,
    1999), so a circle earns nothing.
    """

    def __init__(self) -> None:
        self._came_from: dict[Place, set[Place]] = collections.defaultdict(set)
        self._before_loops: set[Place] = set()
        self._detours: dict[Place, float] = {}
        self._longest_detour = math.inf
        self._place: Place | None = None
        self._detour: float | None = None

    @property
    def has_loops(self) -> bool:
        return bool(self._before_loops)

    @property
    def is_wrong_way(self) -> bool:
        """From where Mario stands, the known ways loop, or go much further back than is needed."""
        return self._detour is not None and self._detour > self._longest_detour

    def begin(self, place: Place | None) -> None:
        """Starts an episode, with all that those before it have found."""
        if self.has_loops:
            self._detours = self._shortest_detours()
            start = next(iter(self._came_from))
            self._longest_detour = self._detours.get(start, math.inf) + _DETOUR_LEEWAY
        self._place = self._detour = None
        self.move_to(place)

    def move_to(self, place: Place | None) -> int:
        """Notes where Mario stands, or None in the air, and returns the pixels that this earns."""
        if place is None:
            return 0
        self._came_from[place].add(self._place or place)
        self._place = place
        before = self._detour
        self._detour = self._detours.get(place, before)
        if before is None or self._detour is None or math.inf in (before, self._detour):
            return 0
        return int(before - self._detour)

    def note_loop(self) -> None:
        """Notes that the game has sent Mario back from where he last stood."""
        if self._place:
            self._before_loops.add(self._place)

    def _shortest_detours(self) -> dict[Place, float]:
        """Runs Dijkstra's algorithm back from the furthest place, and from those that loop."""
        furthest = max(self._came_from, key=lambda place: place.x)
        if any(furthest.x < place.x + _LOOP_LEEWAY for place in self._before_loops):
            return {}
        queue = sorted([(0.0, furthest), *((math.inf, place) for place in self._before_loops)])
        detours: dict[Place, float] = {}
        while queue:
            detour, place = heapq.heappop(queue)
            if place in detours:
                continue
            detours[place] = detour
            for earlier in self._came_from[place].difference(detours):
                leftwards = max(earlier.x - place.x, 0) if earlier.area == place.area else 0
                heapq.heappush(queue, (detour + leftwards, earlier))
        return detours
