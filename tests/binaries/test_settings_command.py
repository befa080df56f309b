"""`rollcast settings` lists everything, and the manual names nothing that does not exist."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import pytest

from distributed.config.gin.shorthands import SHORTHANDS
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings

SECTIONS = {s.__name__: s for s in (*SHARED_SECTIONS.values(), *built_in_settings().values())}
SETTINGS = {f"{name}.{field}" for name, each in SECTIONS.items() for field in each.field_names()}
PAGES = sorted(map(str, [*Path().glob("README.md"), *Path("docs").rglob("*.md")]))
OTHER_PROGRAMS = (
    r"pip|uv|git|docker|kubectl|gcloud|bazel|pytest|tensorboard|mlflow|wandb|optuna|cc|helm|squeue"
)


@functools.cache
def listed(*flags):
    command = [sys.executable, "-m", "distributed.binaries.settings", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_binding_is_listed_under_its_meaning():
    found = re.findall(r"^# \S.*\.\n(?:# )?(\w+\.\w+) = ", listed().stdout, re.MULTILINE)
    assert sorted(found) == sorted(SETTINGS)


@pytest.mark.parametrize("algorithm", [None, "sac", "tests.support.configurables:HillBuilder"])
def test_the_listing_is_a_gin_file_of_the_defaults(load, algorithm):
    flags = [f"--algorithm={algorithm}"] if algorithm else []
    assert load(listed(*flags).stdout) == load(algorithm=algorithm)


def test_an_unknown_algorithm_is_refused():
    result = listed("--algorithm=sacc")
    assert (result.returncode, result.stdout) == (2, "")
    assert "Did you mean sac?" in result.stderr


@pytest.mark.parametrize("page", PAGES)
def test_every_setting_in_the_manual_exists(page):
    named = re.findall(rf"(?<![\w./])(?:{'|'.join(SECTIONS)})\.[a-z_]+\b", Path(page).read_text())
    assert set(named) - SETTINGS == set()


@functools.cache
def defined_flags():
    """Asks absl for each binary's flags, and reads those of the other programs in their source."""
    code = """
import importlib, pkgutil
from distributed import binaries
from distributed.binaries.common import flag_values as flags
for module in pkgutil.iter_modules(binaries.__path__):
    importlib.import_module(f"distributed.binaries.{module.name}")
    print(*flags.FLAGS)
    for name in list(flags.FLAGS):
        delattr(flags.FLAGS, name)
"""
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    # The servers define theirs only when they run.
    for path in Path("distributed/binaries").rglob("*.py"):
        names += re.findall(r'DEFINE_\w+\(\s*"(\w+)"', path.read_text())
    for folder in ("benchmarks", "examples", "scripts"):
        for path in filter(Path.is_file, Path(folder).rglob("*")):
            source = path.read_text(errors="ignore")
            names += re.findall(r"""(?:--|DEFINE_\w+\(\s*")([\w-]+)""", source)
    return {"help", "helpfull", *SHORTHANDS, *names, *(f"no{name}" for name in names)}


@pytest.mark.parametrize("page", PAGES)
def test_every_flag_in_the_manual_exists(page):
    text = Path(page).read_text().replace("\\\n", " ")
    # What follows another program's name, or stands in --env_args, is that program's.
    text = re.sub(
        rf"(?<![\w-])({OTHER_PROGRAMS}) [^`\n]*|(--env_args=|Env\.args|sbatch_options[` ]).*",
        "",
        text,
    )
    assert set(re.findall(r"(?<![\w-])--([a-z][\w-]*)", text)) - defined_flags() == set()
