"""The learner's pool of earlier policies, which is saved with each checkpoint."""

import json
from pathlib import Path

import numpy as np

from distributed.collection.inference import POLICY
from distributed.collection.opponents import OPPONENT
from distributed.config import formats
from distributed.config.settings.config import Config
from distributed.reporting.records.counters import Counters, Every
from distributed.storage.atomic_files import read_json
from distributed.storage.checkpoints import Checkpoint
from distributed.transport.items import Vector

_SUFFIX = ".opponents.npz"
_ABOUT = "about"
_MEMBER = "step-"
_SNAPSHOTS_IN_A_RUN = 20


def ratings_until(path: Path, env_steps: int) -> dict[str, float]:
    """Reads ratings.json, without the members that joined the pool after these steps."""
    if not path.exists():
        return {}
    stored = read_json(path)
    formats.RATINGS.version_of(stored, path)
    return {
        name: rating
        for name, rating in stored["opponents"].items()
        if not name.startswith(_MEMBER) or int(name.removeprefix(_MEMBER)) <= env_steps
    }


class OpponentPool:
    """The earlier policies that collectors play against. Without self-play it stays empty.

    Attributes:
        members: The weights by name, such as "step-2048", oldest first.
    """

    def __init__(self, config: Config, counters: Counters, resumed: Checkpoint | None) -> None:
        self._settings = config.self_play
        self._seed = config.run.seed
        self._counters = counters
        self.members: dict[str, Vector] = {}
        freq = self._settings.snapshot_freq or config.run.total_timesteps // _SNAPSHOTS_IN_A_RUN
        self._due = Every(max(1, freq), counters.env_steps)
        if resumed and self._settings.enabled:
            self._restore(Path(resumed.prefix + _SUFFIX))

    def to_publish(self, weights: Vector) -> dict[str, Vector]:
        """Returns the newest weights and a member, by name. It first adds them if that is due."""
        if not self._settings.enabled:
            return {POLICY: weights}
        steps = self._counters.env_steps
        if self._due.due(steps) or not self.members:
            added = self.members | {f"{_MEMBER}{steps}": weights.copy()}
            self.members = dict(list(added.items())[-self._settings.pool_size :])
        random = np.random.default_rng([self._seed, self._counters.version])
        member = list(self.members.values())[random.integers(len(self.members))]
        return {POLICY: weights, OPPONENT: member}

    def save(self, prefix: str) -> None:
        if self.members:
            about = json.dumps(formats.OPPONENT_POOL.stamped({"members": list(self.members)}))
            weights = np.stack(list(self.members.values()))
            np.savez(prefix + _SUFFIX, weights=weights, about=np.array(about))

    def _restore(self, path: Path) -> None:
        with np.load(path) as stored:
            about = json.loads(str(stored[_ABOUT]))
            formats.OPPONENT_POOL.version_of(about, path)
            members = list(zip(about["members"], stored["weights"], strict=True))
        self.members = dict(members[-self._settings.pool_size :])
