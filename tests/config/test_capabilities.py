"""A feature that an algorithm lacks is refused, by the table of features."""

import pytest

from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.capabilities import FEATURES, check_features


@pytest.mark.parametrize(
    "feature", [each for each in FEATURES if each.taken_by], ids=lambda each: each.name
)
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
