import platform
import subprocess
import sys

import pytest

from distributed.config.errors import SettingsError
from distributed.process.installation import check_platform

FITTING = {"tensorflow": "2.15.1", "dm_reverb": "0.14.0", "tf_agents": "0.19.0"}
CURRENT = {"tensorflow": "2.22.1", "tf_keras": "2.22.0", "tf_agents": "0.19.0", "numpy": "2.2.6"}


def check_with(packages, folder, monkeypatch):
    for name, version in packages.items():
        info = folder / f"{name}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    with monkeypatch.context() as patch:
        patch.delenv("ROLLCAST_SERVER_PYTHON", raising=False)
        patch.setattr(sys, "path", [str(folder)])
        return check_platform()


def test_this_installation_fits_and_tensorflow_is_not_imported():
    program = (
        "import sys; from distributed.process.installation import check_platform;"
        "check_platform(); print('tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_the_cpu_build_of_tensorflow_fits(tmp_path, monkeypatch):
    packages = {"tensorflow_cpu": "2.15.0.post1", "dm_reverb": "0.14.0", "tf_agents": "0.19.0"}
    assert check_with(packages, tmp_path, monkeypatch) is None


@pytest.mark.parametrize(
    ("packages", "message"),
    [
        (FITTING | {"tensorflow": "2.16.2"}, "TensorFlow 2.15, but 2.16.2"),
        (FITTING | {"tensorflow_cpu": "2.1.5"}, "TensorFlow 2.15, but 2.1.5"),
        (FITTING | {"dm_reverb": "0.13.0"}, "Reverb 0.14, but 0.13.0"),
        (FITTING | {"tf_agents": "0.18.0"}, "TF-Agents 0.19, but 0.18.0"),
        (CURRENT | {"tf_keras": "2.20.1"}, "tf-keras 2.22, but 2.20.1 .*learner.txt"),
        (CURRENT, "Set ROLLCAST_SERVER_PYTHON"),
        ({"tensorflow": "2.15.1"}, "Reverb 0.14, which is not installed"),
        (FITTING | {"numpy": "2.4.6"}, r'NumPy 1.26, but 2.4.6 .* "numpy<2"'),
        (FITTING | {"distributed": "2025.1.0"}, "Dask's 'distributed' 2025.1.0"),
    ],
)
def test_packages_that_do_not_fit_are_named(packages, message, tmp_path, monkeypatch):
    with pytest.raises(SettingsError, match=message):
        check_with(packages, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (sys, "version_info", (3, 12, 1)),
        (sys, "platform", "darwin"),
        (platform, "machine", lambda: "aarch64"),
    ],
)
def test_another_python_or_machine_is_told_what_fits(module, name, value, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, value)
        with pytest.raises(SettingsError, match=r"Python 3\.11 on Linux x86-64"):
            check_platform()
