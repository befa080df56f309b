"""Names folders for TensorFlow, which reads a path as a glob pattern and only if it is UTF-8."""

import os
from pathlib import Path
from typing import Any, Self


class LiteralFolder:
    """`path` leads to the folder, whatever its name, until this is closed."""

    def __init__(self, folder: str | Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        self.path = f"/proc/self/fd/{self._descriptor}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        os.close(self._descriptor)
