"""The framing that every worker speaks: a kind, a length and that many bytes."""

import enum
import struct

HEADER = struct.Struct("<II")


class Kind(enum.IntEnum):
    """What a message is. docs/simulators.md fixes these numbers for simulator builds."""

    HELLO = 1
    CONFIG = 2
    SPACES = 3
    RESET = 4
    OBSERVATIONS = 5
    STEP = 6
    RESULTS = 7
    RENDER = 8
    PICTURE = 9
    ERROR = 10


PICTURE_SIZE = struct.Struct("<II")
"""Height and width, ahead of a picture's RGB bytes."""


def frame(kind: Kind, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload
