"""Records the steps that are played in an environment, as demonstrations."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from distributed.envs.batches.batch import EnvBatch, Step
from distributed.envs.spec.actions import leaves_of_actions
from distributed.envs.spec.fields import ACTION_MASK, Array, Observation
from distributed.experience.demonstrations.columns import (
    ACTION,
    EPISODE_START,
    REWARD,
    action_keys,
    observation_keys,
)
from distributed.experience.demonstrations.npz import write_npz


class Recorder(contextlib.AbstractContextManager["Recorder"]):
    """An `EnvBatch` of one environment. Steps wait in temporary files beside `path`."""

    def __init__(self, batch: EnvBatch, path: Path) -> None:
        self._batch, self._path, spec = batch, path, batch.spec
        self._observed = observation_keys(spec)
        self._observed |= {field.name: field for field in spec.inputs if field.name == ACTION_MASK}
        fields = self._observed | action_keys(spec.action)
        self._forms = {key: (field.shape, np.dtype(field.dtype)) for key, field in fields.items()}
        self._forms |= {REWARD: ((), np.dtype(np.float64)), EPISODE_START: ((), np.dtype(bool))}
        path.parent.mkdir(parents=True, exist_ok=True)
        self._files = {key: tempfile.TemporaryFile(dir=path.parent) for key in self._forms}  # noqa: SIM115
        self._kept_ends = dict.fromkeys(self._files, 0)
        self._kept_rows = self._rows = 0
        self._row: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        for file in self._files.values():
            file.close()

    def reset(self, seeds: Sequence[int]) -> Observation:
        """Drops the steps since `keep_episode`."""
        self._drop_unfinished()
        return self._seen(self._batch.reset(seeds))

    def send(self, actions: Array) -> None:
        field = self._batch.spec.action
        leaves = leaves_of_actions(field, actions).items() if field.parts else ()
        self._row |= {f"{ACTION}/{path}": x for path, x in leaves} or {ACTION: np.array(actions)}
        self._batch.send(actions)

    def receive(self) -> Step:
        step = self._batch.receive()
        row = self._row | {REWARD: step.reward, EPISODE_START: self._rows == self._kept_rows}
        for key, (_, dtype) in self._forms.items():
            self._files[key].write(np.asarray(row[key], dtype).tobytes())
        self._rows += 1
        self._seen(step.observation)
        return step

    def keep_episode(self) -> None:
        self._kept_rows = self._rows
        self._kept_ends = {key: file.tell() for key, file in self._files.items()}

    def write(self) -> int:
        """Writes the episodes that were kept, and returns their steps."""
        self._drop_unfinished()
        for file in self._files.values():
            file.seek(0)
        arrays = {
            key: ((self._rows, *shape), dtype, self._files[key])
            for key, (shape, dtype) in self._forms.items()
        }
        write_npz(self._path, arrays)
        return self._rows

    def _seen(self, observation: Observation) -> Observation:
        self._row = {key: observation[field.name].copy() for key, field in self._observed.items()}
        return observation

    def _drop_unfinished(self) -> None:
        self._rows = self._kept_rows
        for key, file in self._files.items():
            file.truncate(file.seek(self._kept_ends[key]))
