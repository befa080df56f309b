"""Opponents for tic-tac-toe and Connect Four. Plane 0 of a board is the mover's own pieces."""

import functools
import random

import numpy as np

from distributed.envs.spec.fields import Array

_LINES = ((0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6))


def perfect_tictactoe(board: Array, action_mask: Array) -> int:
    """Chooses at random among the moves that minimax rates best."""
    own, other = (frozenset(np.flatnonzero(board[..., plane]).tolist()) for plane in (0, 1))
    values = {move: -_value(other, own | {move}) for move in np.flatnonzero(action_mask).tolist()}
    return int(random.choice([move for move in values if values[move] == max(values.values())]))


@functools.cache
def _value(own: frozenset[int], other: frozenset[int]) -> int:
    if any(other.issuperset(line) for line in _LINES):
        return -1
    return max((-_value(other, own | {move}) for move in {*range(9)} - own - other), default=0)


def lookahead_connect_four(board: Array, action_mask: Array) -> int:
    """Wins at once if it can, else blocks such a win of the other, else moves at random."""
    legal: list[int] = np.flatnonzero(action_mask).tolist()
    landing = len(board) - 1 - board.sum(axis=(0, 2))
    for plane in (0, 1):
        if moves := [c for c in legal if _makes_four(board[..., plane], int(landing[c]), c)]:
            return random.choice(moves)
    return random.choice(legal)


def _makes_four(pieces: Array, row: int, column: int) -> bool:
    def run(down: int, right: int) -> int:
        count, r, c = 0, row + down, column + right
        while 0 <= r < pieces.shape[0] and 0 <= c < pieces.shape[1] and pieces[r, c]:
            count, r, c = count + 1, r + down, c + right
        return count

    return any(run(r, c) + run(-r, -c) >= 3 for r, c in ((0, 1), (1, 0), (1, 1), (1, -1)))
