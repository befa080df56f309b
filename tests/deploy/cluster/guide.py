"""Reads the commands of docs/kubernetes.md. As a program, it prints those of one step."""

import re
import sys
from pathlib import Path

_CHECKOUT = Path(__file__).parents[3]
_STEP = re.compile(r"^\*\*(\d)\. .*?^```bash\n(.*?)^```", re.MULTILINE | re.DOTALL)


def commands(step):
    """Returns the step's lines, with its two placeholders filled in."""
    text = dict(_STEP.findall((_CHECKOUT / "docs" / "kubernetes.md").read_text()))[str(step)]
    return text.replace("CHECKOUT", str(_CHECKOUT)).replace("REGISTRY", "localhost").splitlines()


if __name__ == "__main__":
    print(*commands(sys.argv[1]), sep="\n")
