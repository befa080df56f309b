import numpy as np
import pytest

from distributed.config.settings.shared import Env
from distributed.envs.batches.local import LocalBatch
from distributed.experience.demonstrations.npz import Recorder
from tests.support.demonstrations import read_all


@pytest.mark.parametrize(
    ("env", "kwargs", "keys"),
    [
        ("known_answers:Cue", {"action": "box"}, "observation action"),
        (
            "known_answers:Cue",
            {"observation": "tuple", "mask": "method"},
            "observation/0 observation/1 action action_mask",
        ),
        ("demonstrations:CompositeCue", {}, "observation action/key action/aim/0 action_mask"),
    ],
)
def test_only_kept_episodes_are_written_and_they_read_back(tmp_path, env, kwargs, keys):
    batch, path = LocalBatch(Env(f"tests.support.{env}", kwargs), 1), tmp_path / "new/steps.npz"
    spec, kept = batch.spec, []
    with Recorder(batch, path) as recorder:
        for seed, (length, keeps) in enumerate([(10, True), (7, False), (3, True), (5, False)]):
            observation, rows = recorder.reset([seed]), []
            for _ in range(length):
                action = np.array(spec.action.bounds[0], spec.action.dtype)
                action[0] += observation["action_mask"].argmax() if spec.masked else seed
                rows.append(({name: x[0].tolist() for name, x in observation.items()}, action))
                recorder.send(action.reshape(1, *spec.action.shape))
                observation = recorder.receive().observation
            if keeps:
                recorder.keep_episode()
                kept += rows
        assert recorder.write() == 13

    assert list(path.parent.iterdir()) == [path]
    with np.load(path) as arrays:
        assert set(arrays) == {*keys.split(), "reward", "episode_start", "format_version"}
        assert arrays["reward"].shape == (13,)
    steps, episodes, warnings = read_all(path, spec)
    assert (episodes, warnings) == ([[0, 10], [10, 13]], [])
    assert steps.action.tolist() == [action.tolist() for _, action in kept]
    for name, values in steps.observation.items():
        assert values.tolist() == [observation[name] for observation, _ in kept]
