import email
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from distributed.reporting.records.monitor import Episode, Monitor

ROOT = Path(__file__).resolve().parent.parent


def build(kind, source):
    program = f"from setuptools import build_meta; build_meta.build_{kind}('dist')"
    subprocess.run([sys.executable, "-c", program], cwd=source, check=True, timeout=120)
    (built,) = (source / "dist").iterdir()
    return built


@pytest.fixture(scope="module")
def unpacked_sdist(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in"):
        shutil.copy(ROOT / name, source)
    for name in ("distributed", "gin"):
        shutil.copytree(ROOT / name, source / name)
    shutil.unpack_archive(build("sdist", source), source / "unpacked")
    (folder,) = (source / "unpacked").iterdir()
    return folder


@pytest.fixture(scope="module")
def wheel(unpacked_sdist):
    """Built from the sdist, so whatever it holds is in both."""
    with zipfile.ZipFile(build("wheel", unpacked_sdist)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def dist_info(wheel, name):
    (content,) = (data for path, data in wheel.items() if path.endswith(f".dist-info/{name}"))
    return content.decode()


def requirements(wheel, extra):
    lines = email.message_from_string(dist_info(wheel, "METADATA")).get_all("Requires-Dist")
    parsed = map(Requirement, lines)
    return [each for each in parsed if not each.marker or each.marker.evaluate({"extra": extra})]


def names(wheel, extra):
    return {canonicalize_name(each.name) for each in requirements(wheel, extra)}


def pins(lock):
    lines = (ROOT / "requirements" / f"{lock}.txt").read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def test_the_wheel_holds_every_module_and_preset_and_nothing_else(wheel):
    presets = {f"distributed/presets/{path.name}" for path in ROOT.glob("gin/*.gin")}
    modules = {str(path.relative_to(ROOT)) for path in ROOT.glob("distributed/**/*.py")}
    assert "distributed/presets/cartpole_ppo.gin" in presets
    assert presets | modules <= wheel.keys()
    assert {path.split("/")[0] for path in wheel if ".dist-info/" not in path} == {"distributed"}


def test_the_collectors_wheel_has_the_same_files_and_needs_no_tensorflow(wheel, tmp_path):
    shutil.copy(ROOT / "setup.py", tmp_path)
    for name in ("distributed", "gin", "collector"):
        shutil.copytree(ROOT / name, tmp_path / name)
    built = build("wheel", tmp_path / "collector")
    assert re.fullmatch(r"rollcast_collector-[\d.]+-py3-none-any.whl", built.name)
    with zipfile.ZipFile(built) as archive:
        light = {name: archive.read(name) for name in archive.namelist()}
    sources = [{n: x for n, x in each.items() if "dist-info" not in n} for each in (light, wheel)]
    assert sources[0].items() <= sources[1].items()
    assert all(name in light for name in sources[1] if name.endswith((".py", ".gin")))
    assert names(light, "") <= pins("collector").keys()
    learner = pins("learner")
    assert all(
        learner[canonicalize_name(x.name)] in x.specifier for x in requirements(light, "learner")
    )
    assert not [name for name in pins("collector") if re.match("tensorflow|tf|dm-reverb", name)]


def test_the_command_is_an_entry_point(wheel):
    assert "rollcast = distributed.binaries.command:main" in dist_info(wheel, "entry_points.txt")


def test_building_makes_no_folder_that_could_collide_with_the_build_file(wheel, unpacked_sdist):
    assert (unpacked_sdist / ".packaging").is_dir()
    assert not (unpacked_sdist / "build").exists()


def test_all_is_every_extra_but_gpu_and_s3(wheel):
    extras = set(email.message_from_string(dist_info(wheel, "METADATA")).get_all("Provides-Extra"))
    assert extras >= {"box2d", "mujoco", "atari", "mario", "retro", "mlflow", "video", "sweep"}
    assert "wandb" in extras
    assert extras >= {"gcp", "s3", "azure", "gpu", "test", "all"}
    included = extras - {"gpu", "s3"}
    assert names(wheel, "all") == set().union(*(names(wheel, each) for each in included))
    assert not any("and-cuda" in each.extras for each in requirements(wheel, "all"))


def test_the_locks_satisfy_the_package_and_agree(wheel):
    locked = pins("all")
    for each in requirements(wheel, "all"):
        assert locked[canonicalize_name(each.name)] in each.specifier, "Run scripts/lock."
    assert names(wheel, "") <= pins("product").keys()
    assert pins("product").items() <= locked.items()


@pytest.mark.parametrize("lock", sorted(path.stem for path in ROOT.glob("requirements/*.txt")))
def test_a_lock_holds_only_exact_pins(lock):
    assert all(re.fullmatch(r"[\w.-]+ \d[\w.]*", " ".join(pin)) for pin in pins(lock).items())


def test_installing_on_another_machine_says_what_fits():
    program = (
        "import platform, runpy; platform.machine = lambda: 'arm64'; runpy.run_path('setup.py')"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert result.stderr.startswith("Rollcast needs Python 3.11 on Linux x86-64")


def test_the_locked_stable_baselines3_reads_our_monitor_file(tmp_path):
    python = os.environ.get("ROLLCAST_TEST_PYTHON") or pytest.skip("Run scripts/test.")
    monitor = Monitor(tmp_path / "monitor.csv", "CartPole-v1")
    monitor.add([Episode(1.5, 2, {}), Episode(-3.0, 4, {})], env_steps=6)
    monitor.flush()
    # Importing the package needs torch; this one file of it does not.
    program = """
import importlib.metadata, runpy
package = importlib.metadata.distribution("stable-baselines3")
module = runpy.run_path(str(package.locate_file("stable_baselines3/common/monitor.py")))
print(module["load_results"](".")[["r", "l"]].to_json(orient="values"))
"""
    output = subprocess.check_output([python, "-c", program], cwd=tmp_path, timeout=60)
    assert json.loads(output) == [[1.5, 2], [-3.0, 4]]
