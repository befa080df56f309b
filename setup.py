"""Packages Rollcast, or rollcast-collector if collector/setup.py runs it.

Older interpreters must be able to parse this file, to be turned away.
"""

import os
import platform
import shutil
import sys

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

IS_COLLECTOR = __name__ == "collector"
SOURCE = os.pardir if IS_COLLECTOR else os.curdir
PLATFORM = (sys.version_info[:2], sys.platform, platform.machine())
if not IS_COLLECTOR and PLATFORM != ((3, 11), "linux", "x86_64"):
    sys.exit(
        "Rollcast needs Python 3.11 on Linux x86-64, which is all that Reverb is built for. "
        f"This is Python {platform.python_version()} on {platform.system()} {platform.machine()}. "
        "To only collect, or for a learner on a current TensorFlow, install ./collector instead."
    )

# Not build/, which is the BUILD file on a disk that ignores case.
BUILD_DIR = ".packaging"

# All that a collector needs, with `play`, `status` and `compare`. The bounds are loose, so that
# any environment's packages fit beside it.
COLLECTOR = [
    "absl-py>=2",
    "cryptography>=42",
    "gin-config~=0.5.0",
    "grpcio>=1.74",
    "gymnasium>=1.3",
    "lz4>=4.3",
    "matplotlib>=3.8",
    "numpy>=1.26.4",
    "onnxruntime>=1.32",
    "pillow>=10",
    "prometheus-client>=0.20",
    "protobuf>=4.25",
    "psutil>=5.9",
    "pyyaml>=6",
    "rich>=15",
    "safetensors>=0.8",
    "setproctitle>=1.3",
]
FILES = ["fsspec>=2026.9", "h5py>=3.8"]
CORE = [
    *COLLECTOR,
    # Reverb binds to one TensorFlow release, and that fixes the rest of this group.
    "dm-reverb==0.14.0",
    "tensorflow~=2.15.1",
    "tf-agents==0.19.0",
    "tensorflow-probability~=0.23.0",
    "numpy~=1.26.4",
    "onnx~=1.17.0",
    "onnxruntime~=1.32.0",
    "tf2onnx~=1.17.0",
    "gymnasium~=1.3.0",  # 1.4 needs a newer typing-extensions than TF-Agents allows.
    *FILES,
    "uvloop>=0.21",
]
# A learner on a current TensorFlow, which has no Reverb. TF-Agents asks for older releases of these
# than it needs, so it is installed with --no-deps: see requirements/learner.txt.
LEARNER = [
    *FILES,
    "tensorflow~=2.22.1",
    "tf-keras~=2.22.0",
    "tensorflow-probability~=0.25.0",
    "gym==0.23.0",
    "numpy<2.3",  # TensorFlow Probability uses what later releases have removed.
    "onnx>=1.17",
    "tf2onnx~=1.17.0",
    "setuptools>=70.1",  # TensorFlow Probability imports distutils.
    "tensorboard>=2.20",  # Stock agents write summaries.
]

# Gymnasium's own extras bring pygame-ce, which collides with the pygame that TF-Agents pins.
OPENCV = "opencv-python-headless~=4.11.0"
RETRO = "stable-retro~=1.0.0"
EXTRAS = {
    "box2d": ["box2d~=2.3.10"],
    "mujoco": ["mujoco~=4.2.0", "imageio>=2.34"],
    "atari": ["ale-py~=0.12.1", OPENCV],
    "mario": ["gym-super-mario-bros==7.4.0", "nes-py==8.2.1", OPENCV, RETRO],
    "retro": [RETRO],
    "multiagent": ["pettingzoo~=1.28.0"],
    "popgym": ["popgym~=1.0.7"],
    "mlflow": ["mlflow-skinny~=3.5.1"],
    "wandb": ["wandb~=0.19.11"],  # Later releases need a newer typing-extensions.
    "video": ["imageio>=2.34", "imageio-ffmpeg>=0.5"],
    "sweep": ["optuna~=5.1"],
    "gcp": ["gcsfs>=2026.9"],
    "azure": ["adlfs>=2026.8"],
    "test": [
        "dm-env>=1.6",
        "flask>=3",  # With flask-cors, it lets mlflow-skinny run a real tracking server.
        "flask-cors>=4",
        "hypothesis>=6.100",
        "pytest>=8",
        "pytest-timeout>=2.3",
        "pytest-xdist>=3.8",
    ],
}
EXTRAS["all"] = sorted({requirement for extra in EXTRAS.values() for requirement in extra})
EXTRAS["gpu"] = ["tensorflow[and-cuda]~=2.15.1"]
# botocore needs an older python-dateutil than requirements/all.txt has.
EXTRAS["s3"] = ["s3fs>=2026.9"]
COLLECTOR_EXTRAS = {name: EXTRAS[name] for name in EXTRAS.keys() - {"all", "gpu", "test"}}
# The full distribution gets a pygame from TF-Agents.
COLLECTOR_EXTRAS.update({name: [*EXTRAS[name], "pygame-ce>=2.5"] for name in ("box2d", "video")})
COLLECTOR_EXTRAS["all"] = sorted(set(EXTRAS["all"]) - set(EXTRAS["test"]) | {"pygame-ce>=2.5"})
COLLECTOR_EXTRAS["learner"] = LEARNER


class BuildWithPresets(build_py):
    """Adds gin/ as distributed/presets/. Installed under its own name it would shadow gin."""

    def run(self) -> None:
        if self.editable_mode:
            return
        package = os.path.join(self.build_lib, "distributed")
        shutil.rmtree(package, ignore_errors=True)  # Or files deleted since the last build ship.
        super().run()
        shutil.copytree(os.path.join(SOURCE, "gin"), os.path.join(package, "presets"))


OPTIONS = {"build": {"build_base": BUILD_DIR}, "egg_info": {"egg_base": BUILD_DIR}}
if IS_COLLECTOR:
    DISTRIBUTION = {
        "name": "rollcast-collector",
        "description": "Rollcast's collector and player, without TensorFlow",
        "python_requires": ">=3.11",
        "package_dir": {"distributed": os.path.join(SOURCE, "distributed")},
        "install_requires": COLLECTOR,
        "extras_require": COLLECTOR_EXTRAS,
        "options": OPTIONS,
    }
else:
    DISTRIBUTION = {
        "name": "rollcast",
        "description": "Distributed actor/learner reinforcement learning on Reverb and TF-Agents",
        "python_requires": "==3.11.*",
        "include_package_data": True,
        "install_requires": CORE,
        "extras_require": EXTRAS,
        "options": {**OPTIONS, "bdist_wheel": {"plat_name": "manylinux2014_x86_64"}},
    }

os.makedirs(BUILD_DIR, exist_ok=True)
setup(
    version="0.2.0",
    packages=find_packages(SOURCE, include=["distributed", "distributed.*"]),
    entry_points={"console_scripts": ["rollcast = distributed.binaries.command:main"]},
    cmdclass={"build_py": BuildWithPresets},
    **DISTRIBUTION,
)
