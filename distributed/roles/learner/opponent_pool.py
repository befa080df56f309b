"""The learner's pool of earlier policies, which is saved with each checkpoint."""

import collections
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from distributed.algorithms.team import joined_weights
from distributed.collection.opponents import member_name, opponent_name
from distributed.config import formats
from distributed.config.settings.config import Config
from distributed.envs.spec.fields import Array
from distributed.experience.episodes import Meeting
from distributed.reporting.records.counters import Counters, Every
from distributed.storage.atomic_files import read_json
from distributed.storage.checkpoints import Checkpoint
from distributed.transport.items import Vector

_SUFFIX = ".opponents.npz"
_ABOUT = "about"
_MEMBER = "step-"
_SNAPSHOTS_IN_A_RUN = 20
_RETURN_STEP = 0.02
_LEAST_WEIGHT = 0.2


def _joined_at(member: str) -> int:
    """Returns a member's step. A rating's name may go on with the side that met it."""
    return int(member.removeprefix(_MEMBER).partition("/")[0])


def ratings_until(path: Path, env_steps: int) -> dict[str, float]:
    """Reads ratings.json, without the members that joined the pool after these steps."""
    if not path.exists():
        return {}
    stored = read_json(path)
    formats.RATINGS.version_of(stored, path)
    return {
        name: rating
        for name, rating in stored["opponents"].items()
        if not name.startswith(_MEMBER) or _joined_at(name) <= env_steps
    }


class OpponentPool:
    """The earlier policies that collectors play against. Without self-play it stays empty.

    Attributes:
        members: The weights by name, such as "step-2048", oldest first. Each has those of all
            policies.
    """

    def __init__(self, config: Config, counters: Counters, resumed: Checkpoint | None) -> None:
        self._settings = config.self_play
        self._seed = config.run.seed
        self._counters = counters
        self.members: dict[str, Vector] = {}
        self._returns: dict[tuple[str, int], dict[str, float]] = collections.defaultdict(dict)
        """By a side and a member of its pool, the recent return of each side that has met it."""
        freq = self._settings.snapshot_freq or config.run.total_timesteps // _SNAPSHOTS_IN_A_RUN
        self._due = Every(max(1, freq), counters.env_steps)
        if resumed and self._settings.enabled:
            self._restore(Path(resumed.prefix + _SUFFIX))

    def to_publish(self, vectors: Mapping[str, Vector]) -> dict[str, Any]:
        """Returns each policy's weights and one of its members, after adding one if that is due."""
        published: dict[str, Any] = dict(vectors)
        if not self._settings.enabled:
            return published
        steps = self._counters.env_steps
        if self._due.due(steps) or not self.members:
            added = self.members | {f"{_MEMBER}{steps}": joined_weights(vectors)}
            self.members = dict(list(added.items())[-self._settings.pool_size :])
            kept = set(map(_joined_at, self.members))
            for key in [key for key in self._returns if key[1] not in kept]:
                del self._returns[key]
        random = np.random.default_rng([self._seed, self._counters.version])
        names = list(self.members)
        start = 0
        for policy, vector in vectors.items():
            member = names[self._draw(policy, random)]
            published[opponent_name(policy)] = self.members[member][start : start + len(vector)]
            published[member_name(policy)] = np.array([_joined_at(member)])
            start += len(vector)
        return published

    def record(self, meetings: Iterable[Meeting]) -> None:
        for trained, met, member, mean_return in meetings:
            recent = self._returns[met, member]
            earlier = recent.get(trained, mean_return)
            recent[trained] = earlier + _RETURN_STEP * (mean_return - earlier)

    def chances(self, policy: str) -> Array:
        """Returns each member's chance to be met, which is higher if the others lose to it.

        Returns of opposed sides have no common zero, so members are measured against each other.
        """
        recent = [self._returns.get((policy, _joined_at(name))) for name in self.members]
        returns = np.array([sum(each.values()) / len(each) if each else np.nan for each in recent])
        weights = np.ones(len(returns))
        known = returns[~np.isnan(returns)]
        if len(known) and np.ptp(known):
            hardness = np.nan_to_num((known.max() - returns) / np.ptp(known), nan=1)
            weights = _LEAST_WEIGHT + np.square(hardness)
        return np.asarray(weights / weights.sum())

    def _draw(self, policy: str, random: np.random.Generator) -> int:
        if not self._returns:  # As with one policy.
            return int(random.integers(len(self.members)))
        return int(random.choice(len(self.members), p=self.chances(policy)))

    def save(self, prefix: str) -> None:
        if self.members:
            returns = [[*key, recent] for key, recent in self._returns.items()]
            content = {"members": list(self.members), **({"returns": returns} if returns else {})}
            about = json.dumps(formats.OPPONENT_POOL.stamped(content))
            weights = np.stack(list(self.members.values()))
            np.savez(prefix + _SUFFIX, weights=weights, about=np.array(about))

    def _restore(self, path: Path) -> None:
        with np.load(path) as stored:
            about = json.loads(str(stored[_ABOUT]))
            formats.OPPONENT_POOL.version_of(about, path)
            members = list(zip(about["members"], stored["weights"], strict=True))
        self._returns |= {(side, member): x for side, member, x in about.get("returns", ())}
        self.members = dict(members[-self._settings.pool_size :])
