"""The script that a Python worker starts as, perhaps under another interpreter.

It loads this package by its location and puts nothing on the path: the folder above may be a
site-packages built for another Python, and this interpreter may have Dask's `distributed`.
"""

import importlib
import importlib.util
import os
import sys

_OLDEST_PYTHON = (3, 10)


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == here:
        del sys.path[0]
    if sys.version_info < _OLDEST_PYTHON:
        sys.exit(f"Env.python must be Python 3.10 or newer, not {sys.version.split()[0]}.")
    if importlib.util.find_spec("numpy") is None:
        sys.exit(f"A worker needs NumPy. Run: {sys.executable} -m pip install numpy")

    package = os.path.dirname(os.path.dirname(here))
    spec = importlib.util.spec_from_file_location(
        "distributed", os.path.join(package, "__init__.py"), submodule_search_locations=[package]
    )
    assert spec is not None and spec.loader is not None
    sys.modules["distributed"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    socket_fd, memfd = map(int, sys.argv[1:])
    importlib.import_module("distributed.envs.workers.python_worker").serve(socket_fd, memfd)


if __name__ == "__main__":
    main()
