"""Teachers, and the files that hold what they did."""

import gymnasium
import h5py
import numpy as np
from gymnasium import spaces

from distributed.envs.spec.observations import leaves_of
from distributed.experience.demonstrations.store import open_demonstrations
from tests.support.known_answers import CUES, Cue


class CompositeCue(gymnasium.ActionWrapper):
    """Takes the right discrete action of `Cue` as one part of a nested action."""

    def __init__(self, mask="info"):
        super().__init__(Cue(mask=mask))
        box = spaces.Box(0, 8, (2,), np.float32)
        self.action_space = spaces.Dict(aim=spaces.Tuple([box]), key=self.env.action_space)

    def action(self, action):
        return action["key"]

    @property
    def right_leaves(self):
        key = self.env.right_action
        return {"action/key": key, "action/aim/0": np.float32([3 + key, 4 - key])}


class Recall(gymnasium.Env):
    """Shows a cue once. On every step, that cue is the right action."""

    observation_space, action_space = spaces.Box(0, 1, (CUES,)), spaces.Discrete(CUES)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right_action, self._left = self.np_random.integers((CUES, 8))
        self._left += 4
        return np.eye(CUES, dtype=np.float32)[self.right_action], {}

    def step(self, action):
        self._left -= 1
        blank = np.zeros(CUES, np.float32)
        return blank, float(action == self.right_action), not self._left, False, {}


class Bandit(gymnasium.Env):
    """Shows nothing. Its teacher tries the next arm until one pays."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._paying, self._left, self.right_action = self.np_random.integers(3), 6, 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self._left, paid = self._left - 1, action == self._paying
        self.right_action = action if paid else (action + 1) % 3
        return np.zeros(1, np.float32), float(paid), not self._left, False, {}


def taught(env, spec, episodes):
    """Returns the arrays of an .npz in which every action is the environment's right one."""
    rows = []
    for seed in range(episodes):
        (observation, info), ended, first = env.reset(seed=seed), False, True
        while not ended:
            leaves = leaves_of(spec.observation, observation)
            row = {n if n == "observation" else f"observation/{n}": x for n, x in leaves.items()}
            row |= {"action_mask": info["action_mask"]} if spec.masked else {}
            action = env.unwrapped.right_action
            row |= getattr(env, "right_leaves", {"action": action})
            observation, reward, ended, _, info = env.unwrapped.step(action)
            rows.append(row | {"reward": reward, "episode_start": first})
            first = False
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def read_all(path, spec, needs_episodes=False):
    """Returns the steps, the episodes' ranges and the warnings."""
    with open_demonstrations(path, spec, path.parent, needs_episodes=needs_episodes) as data:
        return data.steps(data.read(data.episodes)), data.episodes.tolist(), data.warnings


def write_minari(folder, episodes):
    """Lays out a data set as Minari 0.5 does. An episode is its arrays by HDF5 path."""
    (folder / "data").mkdir(parents=True)
    with h5py.File(folder / "data/main_data.hdf5", "w") as file:
        for number, episode in enumerate(episodes):
            for path, values in episode.items():
                is_ragged = isinstance(values, list) and len({np.size(x) for x in values}) > 1
                kind = h5py.vlen_dtype(np.uint8) if is_ragged else None
                file.create_dataset(f"episode_{number}/{path}", data=values, dtype=kind)
    return folder
