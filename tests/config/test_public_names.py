"""What users' programs may name stays, and keeps its arguments."""

import inspect
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import distributed
from distributed.binaries.command import COMMANDS
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import SHARED_SECTIONS
from distributed.config.settings.registry import built_in_settings
from tests.support.commands import task_for

PUBLIC = tomllib.loads(Path(__file__).with_name("public_names.toml").read_text())
OPTIONS = {
    "mario": "distributed.envs.mario.options:Mario",
    "atari": "distributed.envs.atari:Atari",
}


def assert_listed(present, listed):
    assert set(listed) - set(present) == set(), "Users rely on these. Bring them back."
    assert set(present) - set(listed) == set(), "Add these to public_names.toml."


def test_the_commands_and_the_exported_names():
    assert_listed(COMMANDS, PUBLIC["flags"])
    assert_listed(distributed.__all__, PUBLIC["exported"].split())
    assert_listed(pkgutil.resolve_name("distributed.extend:__all__"), PUBLIC["extend"].split())


@pytest.mark.parametrize("command", PUBLIC["flags"])
def test_the_flags(command):
    program = [sys.executable, "-m", f"distributed.binaries.{command}", "--helpfull"]
    usage = subprocess.run(program, capture_output=True, text=True, timeout=120).stdout
    listed = PUBLIC["flags"][command].format_map(PUBLIC["flag_groups"])
    ours = usage.partition("The flags of absl:")[0]
    assert_listed(re.findall(r"^  --(?:\[no\])?(\w+)", ours, re.MULTILINE), listed.split())


def test_the_gin_names():
    sections = [*SHARED_SECTIONS.values(), *built_in_settings().values()]
    present = [f"{each.__name__}.{field}" for each in sections for field in each.field_names()]
    listed = [f"{name}.{field}" for name, text in PUBLIC["gin"].items() for field in text.split()]
    assert_listed(present, listed)


@pytest.mark.parametrize("game", OPTIONS)
def test_the_options_of_the_games(game):
    present = pkgutil.resolve_name(OPTIONS[game]).field_names()
    assert_listed(present, PUBLIC["env_kwargs"][game].split())


@pytest.mark.parametrize("preset", PUBLIC["presets"].split())
def test_a_preset_is_found_by_its_name(preset):
    assert load_config(Sources([preset], [], task_for(preset))).env.id


@pytest.mark.parametrize("name", PUBLIC["calls"])
def test_a_call_still_fits(name):
    signature = inspect.signature(pkgutil.resolve_name(f"distributed.{name}"))
    by_place, _, by_keyword = PUBLIC["calls"][name].partition("*")
    places, keywords = (part.replace("?", "").split() for part in (by_place, by_keyword))
    assert signature.bind_partial(*places).arguments == {each: each for each in places}
    assert set(keywords) <= signature.parameters.keys()
    required = [each for each in f"{by_place} {by_keyword}".split() if not each.endswith("?")]
    signature.bind(**dict.fromkeys(required))


@pytest.mark.parametrize("name", PUBLIC["members"])
def test_a_class_keeps_its_members(name):
    kind = pkgutil.resolve_name(f"distributed.{name}")
    fields = [field for base in kind.__mro__ for field in inspect.get_annotations(base)]
    made_in_init = re.findall(r"self\.(\w+)", inspect.getsource(kind))
    assert set(PUBLIC["members"][name].split()) - {*dir(kind), *fields, *made_in_init} == set()
