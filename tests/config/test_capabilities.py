"""The manual's table of features is the one that the refusals go by."""

from pathlib import Path

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.capabilities import FEATURES, check_features
from distributed.config.settings.registry import built_in_settings

MANUAL = Path(__file__).parents[2] / "docs" / "algorithms.md"


def cell(feature):
    if feature is None:
        return ""
    is_code = " " not in feature.name or "=" in feature.name
    return f"`{feature.name.strip('`')}`" if is_code else feature.name


def test_the_manual_shows_the_table():
    rows = []
    for feature in FEATURES:
        takers = ["yes" if feature.is_taken_by(x) else "no" for x in built_in_settings().values()]
        cells = [cell(feature), *takers, cell(feature.needs), cell(feature.excludes)]
        rows.append(f"| {' | '.join(cells)} |".replace("  ", " "))
    table = "\n".join(["|---|---|---|---|---|---|---|", *rows, "", ""])
    assert table in MANUAL.read_text(), f"Put this in {MANUAL.name}:\n{table}"


@pytest.mark.parametrize("feature", [each for each in FEATURES if each.taken_by], ids=cell)
@pytest.mark.parametrize("algorithm", ["ppo", "sac", "dqn"])
def test_a_refusal_names_the_feature_and_the_algorithms_that_take_it(
    feature, algorithm, monkeypatch
):
    config = load_config(Sources([], [], {"algorithm": algorithm}))
    used = feature._replace(in_settings=None, in_spaces=None, needs=None)
    monkeypatch.setattr("distributed.config.settings.capabilities.FEATURES", [used])
    if feature.is_taken_by(config.algorithm):
        assert check_features(config, used) is None
        return
    with pytest.raises(SettingsError, match=r"or use --algorithm \w+") as refusal:
        check_features(config, used)
    assert feature.name in str(refusal.value)
    assert algorithm not in str(refusal.value).partition("--algorithm")[2]
