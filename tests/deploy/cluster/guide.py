"""Reads the commands of a guide in docs/. As a program, it prints those of one step."""

import re
import sys
from pathlib import Path

_CHECKOUT = Path(__file__).parents[3]
_STEP = re.compile(r"^\*\*(\d)\. .*?^```bash\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(step, guide="kubernetes"):
    """Returns the step's lines, with its two placeholders filled in."""
    text = dict(_STEP.findall((_CHECKOUT / "docs/operations" / f"{guide}.md").read_text()))[
        str(step)
    ]
    return text.replace("CHECKOUT", str(_CHECKOUT)).replace("REGISTRY", "localhost").splitlines()


if __name__ == "__main__":
    print(*commands(sys.argv[1]), sep="\n")
