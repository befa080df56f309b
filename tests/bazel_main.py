"""Lets Bazel, which runs one file, run pytest."""

import os
import sys

import pytest

if __name__ == "__main__":
    report = f"--junitxml={os.environ['XML_OUTPUT_FILE']}"
    sys.exit(pytest.main([*sys.argv[1:], report, "-p", "no:cacheprovider"]))
