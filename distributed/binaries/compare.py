"""Ranks the settings of the run directories and sweeps that are given as arguments.

Examples:
  rollcast compare results/grid
  rollcast compare results/first results/second --by=time --output=curves.png
"""

import json

from distributed.api.comparing import compare_here
from distributed.binaries.common import flag_values
from distributed.binaries.common.entry_point import run_binary

_JSON = flag_values.DEFINE_bool("json", False, "Print one JSON object.")
_OUTPUT = flag_values.DEFINE_string("output", None, "Draw the curves in this .png file.")
_BY = flag_values.DEFINE_enum("by", "steps", ["steps", "time"], "The curves' horizontal axis.")
_TARGET = flag_values.DEFINE_float(
    "target",
    None,
    "The training return that steps and time are counted to; by default 90% of the way from the "
    "first training return to the highest last one.",
)


def main(*paths: str) -> None:
    comparison = compare_here(paths, _TARGET.value, _BY.value, _OUTPUT.value)
    print(json.dumps(comparison.to_json(), indent=2) if _JSON.value else comparison)


if __name__ == "__main__":
    run_binary(main, takes_arguments=True)
