import re

import pytest
import yaml

from distributed.binaries.command import COMMANDS
from tests.support.commands import ROOT

SERVICES = yaml.safe_load((ROOT / "docker" / "compose.yaml").read_text())["services"]


def test_every_binary_is_a_command_and_a_bazel_target():
    files = ROOT.glob("distributed/binaries/*.py")
    binaries = {path.stem for path in files if 'if __name__ == "__main__"' in path.read_text()}
    assert binaries == COMMANDS.keys()
    assert binaries <= set(re.findall(r'"(\w+)"', (ROOT / "BUILD").read_text()))


def test_every_folder_of_tests_is_a_bazel_target():
    folders = {path.relative_to(ROOT).parts[1] for path in ROOT.glob("tests/*/**/test_*.py")}
    listed = (ROOT / "BUILD").read_text().rpartition("for folder in")[2]
    assert set(re.findall(r'"(\w+)"', listed)) == folders - {"deploy", "manual"}


@pytest.mark.parametrize("name", SERVICES)
def test_a_compose_service_gives_only_flags_that_its_command_has(rollcast, name):
    command, *flags = SERVICES[name]["command"]
    rollcast(command, *flags, "--only_check_args")


def test_compose_builds_each_image_once():
    built = [service["image"] for service in SERVICES.values() if "build" in service]
    assert sorted(built) == sorted({service["image"] for service in SERVICES.values()})
    assert "collector" in SERVICES["collector"]["build"]["target"]


def test_every_compose_role_waits_for_the_runs_certificates_and_uses_them():
    roles = SERVICES.copy()
    (folder,) = [flag for flag in roles.pop("certificates")["command"] if "--tls_dir" in flag]
    for role in roles.values():
        assert folder in role["command"] and "tls:/tls:ro" in role["volumes"]
        assert role["depends_on"]["certificates"]["condition"] == "service_completed_successfully"


def test_starting_compose_again_keeps_the_certificates(rollcast, tmp_path):
    keys = []
    for _ in range(2):
        rollcast(*SERVICES["certificates"]["command"], "--tls_dir=tls")
        keys.append((tmp_path / "tls/tls.key").read_bytes())
    assert keys[0] == keys[1]


def test_every_image_is_for_amd64():
    lines = (ROOT / "docker" / "Dockerfile").read_text().splitlines()
    bases = [line for line in lines if line.startswith("FROM") and "BASE_IMAGE" in line]
    assert {line.split()[1] for line in bases} == {"--platform=linux/amd64"}


def test_compose_collectors_can_be_many():
    collector = SERVICES["collector"]
    assert collector.keys().isdisjoint({"container_name", "ports"})
    assert not [flag for flag in collector["command"] if flag.startswith("--task")]
    assert all(volume.endswith(":ro") for volume in collector["volumes"])
