"""One thin absl binary per command."""

import os
import sys

# `python -m` puts the current folder first, where a file such as tree.py would hide a package.
if sys.argv[:1] == ["-m"] and sys.path[:1] == [os.getcwd()]:
    del sys.path[0]
