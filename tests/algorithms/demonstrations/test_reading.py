import dataclasses
import io
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

from distributed.algorithms.cloning import minibatches
from distributed.config.errors import SettingsError
from distributed.envs.spec.spaces import spec_of
from distributed.experience.demonstrations import checks
from distributed.experience.demonstrations.store import open_demonstrations
from tests.support.demonstrations import read_all, write_minari

ROWS = 10
OBSERVED = spaces.Dict(
    speed=spaces.Box(-100, 100, (2,)), gear=spaces.Discrete(3), action_mask=spaces.MultiBinary(3)
)
SPEC = spec_of(OBSERVED, spaces.Dict(key=spaces.Discrete(3, start=1), aim=spaces.Box(-2, 2, ())))
PLAIN = spec_of(spaces.Box(-100, 100, (2,)), spaces.Discrete(3))


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(checks, "_NUMBERS_PER_PART", 40)


@pytest.fixture
def arrays():
    return {
        "observation/speed": np.arange(2.0 * ROWS).reshape(ROWS, 2),
        "observation/gear": np.arange(ROWS) % 3,
        "action/key": np.ones(ROWS),
        "action/aim": np.linspace(-2, 2, ROWS),
        "action_mask": np.ones((ROWS, 3), np.int8),
        "reward": np.arange(1.0, ROWS + 1),
        "episode_start": np.arange(ROWS) % 6 == 0,
    }


@pytest.fixture
def read(tmp_path):
    def read(arrays, spec=SPEC, save=np.savez, **options):
        save(tmp_path / "steps.npz", **arrays)
        return read_all(tmp_path / "steps.npz", spec, **options)

    return read


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("stored", [np.asarray, np.asfortranarray, lambda x: x.astype(">f8")])
def test_every_row_arrives_however_numpy_stored_it(read, arrays, save, stored):
    spec = dataclasses.replace(SPEC, last_reward=True)
    steps, episodes, warnings = read({key: stored(x) for key, x in arrays.items()}, spec, save)
    assert (episodes, warnings) == ([[0, 6], [6, 10]], [])
    assert steps.observation["speed"].tolist() == arrays["observation/speed"].tolist()
    assert steps.observation["gear"].tolist() == arrays["observation/gear"].tolist()
    assert steps.observation["_last_reward"].tolist() == [0, 1, 2, 3, 4, 5, 0, 7, 8, 9]
    np.testing.assert_allclose(steps.action, np.c_[np.ones(ROWS), arrays["action/aim"]], 1e-6)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("observation/speed", np.nan, "'observation/speed', row 7, holds NaN"),
        ("observation/speed", 1e39, r"'observation/speed', row 7, holds 1e\+39, which is not fin"),
        ("observation/gear", 3, "'observation/gear', row 7, holds 3, and its space runs from 0 to"),
        ("action/key", 0, "'action/key', row 7, holds 0.0, and its space runs from 1 to 3"),
        ("action/key", 1.5, "'action/key', row 7, holds 1.5, which its space's int64 cannot"),
        ("action/aim", 90, "'action/aim', row 7, holds 90.0, and its space runs from -2 to 2"),
        ("action/aim", np.nan, "'action/aim', row 7, holds NaN"),
        ("action_mask", [0, 1, 1], "'action/key', row 7, holds 1, which that row's action_mask"),
        ("reward", -np.inf, "'reward', row 7, holds -inf"),
    ],
)
def test_a_bad_value_is_refused_with_its_field_and_row(read, arrays, key, value, message):
    arrays[key][7] = value
    with pytest.raises(SettingsError, match=message):
        read(arrays)


@pytest.mark.parametrize(
    ("key", "values", "message"),
    [
        ("observation/speed", np.zeros((ROWS, 3)), r"row 0, has the shape \(3,\), and must have"),
        ("observation/speed", np.zeros((ROWS + 1, 2)), "row 10, is missing: .* has 11 rows"),
        ("observation/gear", ["low"] * ROWS, "'observation/gear', row 0, has the type <U3"),
        ("action/key", 1, "'action/key', row 0, is missing"),
        ("action/key", None, "has no 'action/key', which the action space needs"),
        ("action/jump", np.ones(ROWS), "has 'action/jump', and the action space only"),
        ("episode_start", np.arange(ROWS), "'episode_start', row 2, holds 2"),
        ("episode_start", None, "has no 'episode_start', which Policy.memory needs"),
        ("format_version", 99, "format version 99.*Upgrade"),
    ],
)
def test_a_field_that_does_not_fit_is_refused(read, arrays, key, values, message):
    changed = {name: x for name, x in (arrays | {key: values}).items() if x is not None}
    with pytest.raises(SettingsError, match=message):
        read(changed, needs_episodes=True)


def test_nothing_is_unpickled(read, arrays, tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    objects = np.array([Touches()] * ROWS)
    with pytest.raises(SettingsError, match=r"'observation/gear', row 0, .*unpickling"):
        read(arrays | {"observation/gear": objects})
    assert read(arrays | {"notes": objects})[2] == ["The demonstrations' 'notes' is not used."]
    (tmp_path / "steps.pkl").write_bytes(pickle.dumps(objects))
    with pytest.raises(SettingsError, match=r"not written by numpy\.savez"):
        read_all(tmp_path / "steps.pkl", SPEC)
    assert not (tmp_path / "unpickled").exists()


def test_damaged_and_empty_files_are_refused(read, arrays, tmp_path):
    with pytest.raises(SettingsError, match="holds no step"):
        read({key: x[:0] for key, x in arrays.items()})
    read(arrays)
    whole, number = (path := tmp_path / "steps.npz").read_bytes(), np.float64(19).tobytes()
    for content in (b"", whole[:-50], whole.replace(number, np.float64(18).tobytes())):
        path.write_bytes(content)
        with pytest.raises(SettingsError, match="damaged"):
            read_all(path, SPEC)


def test_likely_mistakes_are_warned_of(read, arrays):
    arrays["episode_strat"] = arrays.pop("episode_start")
    arrays["observation/speed"][3] = 101
    del arrays["action_mask"]
    steps, episodes, (misspelt, no_mask, bounds) = read(arrays)
    assert episodes == [[0, ROWS]]
    assert steps.observation["action_mask"].all()
    assert "Did you mean episode_start?" in misspelt
    assert "every action counts as legal" in no_mask
    assert "'observation/speed' goes beyond the bounds" in bounds


def test_discrete_actions_may_be_a_column(read):
    steps, *_ = read({"observation": np.zeros((3, 2)), "action": [[2], [0], [1]]}, PLAIN)
    assert steps.action.tolist() == [[2], [0], [1]]


def test_actions_that_were_saved_before_the_environments_clip_are_clipped(read, arrays):
    arrays["action/aim"][[2, 7]] = -2.5, 6
    steps, _, (warning,) = read(arrays)
    np.testing.assert_allclose(steps.action[:, 1], np.clip(arrays["action/aim"], -2, 2), 1e-6)
    assert "'action/aim' is clipped" in warning


SEEN = np.arange(60.0).reshape(30, 2)
ACTED = np.arange(30) % 3
STARTS, ENDS = np.isin(range(30), [0, 8, 9]), np.isin(range(30), [7, 8, 29])
LAYOUTS = {
    "stable_baselines": {
        "obs": SEEN,
        "actions": ACTED[:, None],
        "rewards": np.ones(30),
        "episode_starts": STARTS,
        "episode_returns": np.ones(3),
    },
    "imitation_transitions": {
        "obs": SEEN,
        "acts": ACTED,
        "next_obs": SEEN + 2,
        "dones": ENDS,
        "infos": np.array([{}] * 30),
    },
    "imitation_trajectories": {
        "obs": np.insert(SEEN, [8, 9, 30], -1, axis=0),
        "acts": ACTED,
        "rews": np.ones(30),
        "indices": [8, 9],
        "terminal": [True, False, True],
        "infos": np.array([{}] * 30),
    },
    "d4rl": {
        "observations": SEEN,
        "actions": ACTED,
        "terminals": np.arange(30) == 7,
        "timeouts": np.arange(30) == 8,
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_libraries_files_are_read_as_they_are(read, layout):
    steps, episodes, warnings = read(LAYOUTS[layout], PLAIN, needs_episodes=True)
    assert steps.observation["observation"].tolist() == SEEN.tolist()
    assert steps.action.ravel().tolist() == ACTED.tolist()
    assert (episodes, warnings) == ([[0, 8], [8, 9], [9, 30]], [])


@pytest.mark.parametrize(
    ("layout", "key", "values"),
    [("imitation_trajectories", "indices", [9, 8]), ("d4rl", "timeouts", [True])],
)
def test_episodes_that_do_not_fit_the_steps_are_refused(read, layout, key, values):
    with pytest.raises(SettingsError, match=f"'{key}' must be"):
        read(LAYOUTS[layout] | {key: values}, PLAIN)


def test_steps_that_the_disk_cannot_hold_are_refused_from_the_header(tmp_path):
    rows = 10**13
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for key, shape in (("observation", (rows, 2)), ("action", (rows,))):
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(
        SettingsError, match=f"240,000,000 MB uncompressed, and {tmp_path} has room"
    ):
        read_all(tmp_path / "huge.npz", PLAIN)


def test_memory_use_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "_NUMBERS_PER_PART", 2**16)
    monkeypatch.setattr(minibatches, "_BUFFER_BYTES", 2**20)
    spec = spec_of(spaces.Box(0, 1e6, (1000,)), spaces.Discrete(2))
    rows, random = np.arange(10_000), np.random.default_rng(0)
    observation = np.broadcast_to(np.float32(rows)[:, None], (len(rows), 1000))  # 40 MB
    arrays = {"observation": observation, "action": rows % 2, "episode_start": rows % 700 == 0}
    np.savez_compressed(path := tmp_path / "large.npz", **arrays)
    tracemalloc.start()
    try:
        with open_demonstrations(path, spec, tmp_path, needs_episodes=True) as data:
            for one_pass in (
                minibatches.shuffled(data, data.episodes, 32, random),
                minibatches.in_sequence(data, data.episodes, 4, 8, random),
            ):
                seen = [steps.observation["observation"][valid, 0] for steps, valid in one_pass]
                assert sorted(np.concatenate(seen)) == rows.tolist()
            assert list(tmp_path.iterdir()) == [path]
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def jpeg(picture):
    Image.fromarray(picture).save(content := io.BytesIO(), "JPEG")
    return np.frombuffer(content.getvalue(), np.uint8)


def test_a_minari_data_set_gives_its_episodes_in_order(tmp_path):
    observed = spaces.Tuple([spaces.Discrete(20), spaces.Box(0, 255, (32, 32), np.uint8)])
    spec = dataclasses.replace(spec_of(observed, spaces.Discrete(2)), masked=True)
    pictures = [np.full((32, 32), 200, np.uint8), np.eye(32, dtype=np.uint8) * 255] * 2
    episodes = [
        {
            "observations/_index_0": [number, number, 19],
            "observations/_index_1": [jpeg(each) for each in pictures[:3]],
            "infos/action_mask": [[1, 0], [0, 1], [0, 0]],
            "actions": [0, 1],
            "rewards": [0.0, 1.0],
        }
        for number in range(11)
    ]
    folder = write_minari(tmp_path / "set-v0", episodes)
    for given in (folder, folder / "data"):
        steps, ranges, warnings = read_all(given, spec)
        assert (ranges[-1], warnings) == ([20, 22], [])
        assert steps.observation["0"].tolist() == np.repeat(range(11), 2).tolist()
        assert np.abs(steps.observation["1"][:2] - np.int64(pictures[:2])).mean() < 5
        assert steps.observation["action_mask"][:2].tolist() == [[True, False], [False, True]]

    episodes[4]["actions"] = [0, 0]
    with pytest.raises(SettingsError, match="episode_4: 'action', row 1, holds 0, which"):
        read_all(write_minari(tmp_path / "illegal-v0", episodes), spec)
    with pytest.raises(SettingsError, match="no Minari data set"):
        read_all(tmp_path, spec)
