"""The example notebook, under a real kernel, which has a newer typing-extensions than TF-Agents."""

import base64
import json
import os
import re
import sys

import pytest

from tests.support.commands import ROOT, read_json, read_video

SMALL = "STEPS, SEEDS, FOLDER = 4096, [0], 'sweep'"
VERSION = "import importlib.metadata as m; print('typing', m.version('typing-extensions'))"
CLIENT = """
import json, sys
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(startup_timeout=120)
shown = []
for cell in sys.argv[1:]:
    reply = client.execute_interactive(
        cell, timeout=240, output_hook=lambda message: shown.append(message["content"])
    )
    if reply["content"]["status"] != "ok":
        break
manager.shutdown_kernel()
json.dump(shown, open("shown.json", "w"))
sys.exit("\\n".join(reply["content"].get("traceback", [])) or 0)
"""


def test_the_notebook_trains_compares_and_shows_a_video(desk):
    packages = os.environ.get("ROLLCAST_TEST_NOTEBOOK") or pytest.skip("Run scripts/test.")
    cells = [
        SMALL if "parameters" in cell["metadata"].get("tags", ()) else "".join(cell["source"])
        for cell in read_json(ROOT / "examples/train_and_compare.ipynb")["cells"]
        if cell["cell_type"] == "code"
    ]
    variables = {"PYTHONPATH": f"{packages}:{ROOT}", "HOME": str(desk.folder)}
    desk.execute(sys.executable, "-c", CLIENT, *cells, VERSION, variables=variables)

    shown = json.loads((desk.folder / "shown.json").read_text())
    text = "".join(each.get("text", "") for each in shown)
    media = {kind: value for each in shown for kind, value in each.get("data", {}).items()}
    assert re.search(r"typing 4\.\d\d", text)
    assert re.search(r"Rank +learning_rate +Seeds +IQM", text)
    assert base64.b64decode(media["image/png"]).startswith(b"\x89PNG")
    video = base64.b64decode(re.findall(r'video/mp4;base64,([^"]+)', media["text/html"])[0])
    (desk.folder / "shown.mp4").write_bytes(video)
    assert len(read_video(str(desk.folder / "shown.mp4"))[1]) > 5

    runs = list(desk.folder.glob("sweep/trial-*/seed-0"))
    scores = [read_json(run / "summary.json")["eval_return"] for run in runs]
    assert len(scores) == 2
    assert f"Mean return: {max(scores)}\n" in text
    assert re.search(r"its action is [01]\n", text)
    desk.run = runs[0]
    assert desk.missing_files() == []
