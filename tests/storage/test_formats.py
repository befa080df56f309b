from pathlib import Path

import pytest

from distributed.config import formats
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.config import GIN_HEADING


def test_every_earlier_version_is_read_and_a_later_one_refused():
    third, path = formats.Format(3), Path("file")
    assert [third.version_of({"format_version": n}, path) for n in (1, 2, 3)] == [1, 2, 3]
    with pytest.raises(SettingsError, match=r"version 4.*Upgrade"):
        third.version_of({"format_version": 4}, path)
    for damaged in ({}, {"format_version": 0}, {"format_version": True}):
        with pytest.raises(SettingsError, match="damaged"):
            third.version_of(damaged, path)


def test_only_an_older_config_gin_gets_the_values_of_its_release(load, monkeypatch, tmp_path):
    monkeypatch.setitem(formats.ADDED_SETTINGS, formats.CONFIG.version, {"Run.seed": 7})
    current = load().to_gin().replace("Run.seed = 0\n", "")
    assert load(current).run.seed == load("Run.save_freq = 1").run.seed == 0
    assert load(GIN_HEADING).run.seed == 7
    assert load(GIN_HEADING, seed=3).run.seed == load(f"{GIN_HEADING}\nRun.seed = 3").run.seed == 3
    (edited := tmp_path / "config.gin").write_text("Run.save_freq = 1")
    assert load_config(Sources().over(edited)).run.seed == 7


def test_a_config_gin_of_a_later_release_is_refused(load):
    with pytest.raises(SettingsError, match=r"version 99.*Upgrade"):
        load(f"{GIN_HEADING}\n# format_version: 99\nRun.invented_later = 1")
