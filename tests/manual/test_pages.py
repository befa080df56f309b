"""The manual's snippets run as they are typed, and its generated pages are up to date."""

import contextlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import namespaces
from tests.support.commands import ROOT, Desk, read_json

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
TUTORIAL = "start/tutorial.md"
RUNNABLE = re.compile(r"^```(sh|python|gin)$", re.MULTILINE)
PAGES = sorted(
    str(page.relative_to(ROOT / "docs"))
    for page in ROOT.glob("docs/**/*.md")
    if RUNNABLE.search(page.read_text())
)
BRIEFLY = "--total_timesteps=4096 --eval_episodes=2 --gin_bindings=Evaluation.video=False"
TIMEOUT_S = 900
# A bare `wait` would pass whatever the roles exit with. 143 follows the tutorial's `kill`.
PRELUDE = """set -e
wait() { for job in $(jobs -p); do builtin wait "$job" || (($? == 143)); done; }"""

pytestmark = pytest.mark.timeout(TIMEOUT_S + 60)


def script_of(page):
    """Returns a shell script that does what a reader would, as CONTRIBUTING.md describes it."""
    blocks = BLOCK.findall((ROOT / "docs" / page).read_text())
    lines = [PRELUDE]
    for number, (language, text) in enumerate(blocks):
        if language in ("python", "gin"):
            named = re.match(r"# (\w+\.(?:py|gin))\n", text)
            name = named[1] if named else f"snippet_{number}.{language.replace('python', 'py')}"
            lines.append(f"cat > {name} <<'END_OF_FILE'\n{text}END_OF_FILE")
            if not named and language == "python":
                lines.append(f"python {name}")
            elif not named:
                lines.append(f"rollcast train --gin_files={name} --run_id={number} {BRIEFLY}")
        elif language == "sh":
            lines.append(text)
        elif language == "text":  # The reader repeats the last command until it shows this.
            wanted = [f"grep -qxF {shlex.quote(line)} shown" for line in text.splitlines()]
            condition = " && ".join([f"{lines.pop().strip()} > shown", *wanted])
            pause = "((SECONDS < 240)) || { cat shown; exit 1; }; sleep 2"
            lines.append(f"SECONDS=0; until {condition}; do {pause}; done")
    return "\n".join(lines)


def follow(page, folder):
    """Runs a page's snippets, and returns what they print. Fixed ports get a host of their own."""
    script = script_of(page)
    has_ports = "localhost:" in script
    if has_ports and (reason := namespaces.why_unavailable()):
        pytest.skip(reason)
    desk = Desk(folder)
    if "In a clone:" in " ".join((ROOT / "docs" / page).read_text().split()):
        shutil.copytree(ROOT / "examples", folder / "examples")
    path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    with contextlib.ExitStack() as stack:
        if has_ports:
            stack.enter_context(stack.enter_context(namespaces.Host()).entered())
        shell = stack.enter_context(desk.started("bash", "-c", script, variables=path))
        stack.callback(end_leftovers, desk.folder)
        output, _ = shell.communicate(timeout=TIMEOUT_S)
    assert shell.returncode == 0, output
    logs = [log.read_text() for log in folder.glob("*.log")]
    assert "Traceback" not in "".join([output, *logs])
    return output


def end_leftovers(folder):
    for process in psutil.process_iter(["cwd"]):
        if Path(process.info["cwd"] or "/").is_relative_to(folder):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def test_the_tutorial_teaches_a_thermostat_and_adds_a_collector(tmp_path):
    output = follow(TUTORIAL, tmp_path)
    assert read_json(tmp_path / "results/room/summary.json")["eval_return"] > -15
    powers = [float(each) for each in re.findall(r"outside: (\S+) kW", output)]
    assert powers == pytest.approx([4, 2.1, 1.1, 0], abs=0.4)
    by_hand = tmp_path / "results/by-hand"
    assert read_json(by_hand / "summary.json")["state"] == "interrupted"
    assert list(by_hand.glob("checkpoints/step-*/checkpoint.json"))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if page != TUTORIAL])
def test_a_page_runs_as_typed_in_an_empty_folder(page, tmp_path):
    follow(page, tmp_path)


def test_the_generated_pages_are_up_to_date(tmp_path):
    Desk(tmp_path).python(ROOT / "docs/generate.py", tmp_path)
    pages = sorted(tmp_path.glob("*.md"))
    assert len(pages) == 4
    for page in pages:
        committed = ROOT / "docs/reference" / page.name
        assert committed.read_text() == page.read_text(), "Run scripts/docs generate."
