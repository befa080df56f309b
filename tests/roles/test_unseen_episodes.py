"""A clone is not scored on the episodes that it was shown."""

import numpy as np
import pytest

from distributed.envs.batches.factory import open_local
from distributed.experience.demonstrations.store import open_demonstrations
from distributed.roles.pretrain.checks import with_unseen_episodes
from tests.support.scored_envs import RandomStart


@pytest.mark.parametrize(
    ("first_seed", "starts", "is_moved"),
    [(10_000, 10**6, True), (10_005, 10**6, True), (0, 10**6, False), (10_000, 3, False)],
)
def test_the_seed_moves_if_that_avoids_the_demonstrations(
    load, tmp_path, first_seed, starts, is_moved
):
    env = RandomStart(starts)
    seen = [env.reset(seed=first_seed + index)[0] for index in range(50)]
    path = tmp_path / "shown.npz"
    np.savez(path, observation=seen, action=np.zeros(50, int), episode_start=np.ones(50, bool))
    config = load(env=f"{RandomStart.__module__}:RandomStart", env_kwargs={"starts": starts})
    spec = open_local(config.env, 1).spec
    with open_demonstrations(path, spec, tmp_path, needs_episodes=False) as data:
        seed = with_unseen_episodes(config, spec, data).evaluation.seed
    assert (seed != 10_000) is is_moved
