"""Standard output and error that outlast their reader."""

import errno
import io
import sys
from typing import Any


def ignore_closed_pipes() -> None:
    """A reader that leaves, such as `head` or a closed terminal, is no fault of the command."""
    for name in ("stdout", "stderr"):
        if (old := getattr(sys, name)) is not None:
            old.flush()
            raw = _Output(old.fileno(), "w", closefd=False)
            new = io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, old.errors, None, True)
            setattr(sys, name, new)


class _Output(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            return len(content)
