"""What the learner and the other roles tell each other: heartbeats, snapshots and scores."""

import dataclasses
import time
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, Self, cast

import numpy as np

from distributed.envs.spec.fields import Array
from distributed.storage.directory import OUTCOMES
from distributed.transport.items import pack, unpack

BEAT_S = 1.0
SILENT_S = 5.0
"""A role that has sent no heartbeat for this long counts as lost."""


class _Record:
    def packed(self) -> bytes:
        return pack(vars(self))

    @classmethod
    def unpacked(cls, content: bytes) -> Self:
        header = unpack(content).header
        # Fields that a later release adds within this protocol version are passed over.
        known = {
            f.name: header[f.name] for f in dataclasses.fields(cast(Any, cls)) if f.name in header
        }
        return cls(**known)


@dataclasses.dataclass(frozen=True)
class RunState(_Record):
    """The learner's lease on a server.

    Attributes:
        run: Identifies the run across resumes.
        generation: Identifies this start of the learner. A later start sorts later.
        learner: Its process.
        beat: Grows while it lives.
        state: "running", "finishing", "interrupted", or the run's outcome.
        cause: Why it failed.
        terms: What a joining role must agree on.
        horizon: The learner's, from which a collector derives the same settings.
        bindings: The user's own, on which a collector must agree if it uses them.
        network_digest: Stands for what the policy computes when it acts.
        graph_checksum: Of the item that has the policy's ONNX graph, if there is one.
        why_no_graph: Otherwise, why collectors must act through TensorFlow.
        item_tag: Marks the items, in the algorithm's own tables, that this learner can use.
        uses_tickets: Collectors need a ticket for each unroll.
        first_step: The run's steps when this generation began.
        task_starts: How many collectors of each `--task` have joined so far.
        evaluator: The one evaluator that may write to the run directory.
        shards: How many replay servers share the algorithm's tables.
    """

    run: str
    generation: str
    learner: dict[str, Any]
    beat: int = 0
    state: str = "running"
    cause: str = ""
    terms: dict[str, str] = dataclasses.field(default_factory=dict)
    horizon: str | None = None
    bindings: dict[str, str] = dataclasses.field(default_factory=dict)
    network_digest: str = ""
    graph_checksum: str = ""
    why_no_graph: str = ""
    item_tag: str = ""
    uses_tickets: bool = False
    first_step: int = 0
    task_starts: dict[str, int] = dataclasses.field(default_factory=dict)
    evaluator: str | None = None
    shards: int = 1

    @property
    def is_over(self) -> bool:
        return self.state in OUTCOMES

    @property
    def is_live(self) -> bool:
        return self.state in ("running", "finishing")

    def described_learner(self) -> dict[str, Any]:
        """Identifies the holder, for lease.json and summary.json."""
        return self.learner | {"generation": self.generation, "heartbeat": time.time()}


@dataclasses.dataclass
class Heartbeat(_Record):
    """What a collector or an evaluator sends every second.

    Attributes:
        identity: Unique to the process.
        role: "collector" or "evaluator".
        generation: The learner that it has joined.
        task: A collector's `--task`.
        holding: The number of the ticket or snapshot that it is working on.
        version: The version of its weights.
        steps: The environment steps that it has taken.
        memory_mb: Its resident memory.
        leaving: This is its last heartbeat.
        fault: Why the run cannot go on.
        error: Why this process cannot.
        operative: What the user's configurables have been called with there.
        refusal: How it differs from the learner, if it leaves for that.
    """

    identity: str
    role: str
    generation: str
    task: int | None = None
    holding: int | None = None
    version: int = 0
    steps: int = 0
    memory_mb: float = 0.0
    leaving: bool = False
    fault: str = ""
    error: str = ""
    operative: dict[str, str] = dataclasses.field(default_factory=dict)
    refusal: str = ""


@dataclasses.dataclass(frozen=True)
class ChangeRequest(_Record):
    """What `rollcast set` asks of the learner, which answers in its summary.

    Attributes:
        id: Unique to the request.
        generation: The learner that it is meant for.
        values: Gin text, by a setting's name or by "env." and an attribute's.
    """

    id: str
    generation: str
    values: dict[str, str]


class Snapshot(NamedTuple):
    """A policy to be scored.

    Attributes:
        weights: With several policies, those of one after another.
        pool: In self-play, the earlier policies by name.
        ratings: Those of the opponents met so far.
        is_competitive: It is scored by games against opponents.
        longest_episode: The steps of the longest recent training episode.
        checkpoint: The files of the whole agent's checkpoint, by what follows their prefix.
    """

    generation: str
    number: int
    env_steps: int
    final: bool
    weights: Array
    pool: Mapping[str, Array] = MappingProxyType({})
    ratings: Mapping[str, float] = MappingProxyType({})
    is_competitive: bool = False
    longest_episode: int = 0
    checkpoint: Mapping[str, bytes] = MappingProxyType({})

    def packed(self) -> bytes:
        header = self._asdict() | {
            "pool": list(self.pool),
            "ratings": dict(self.ratings),
            "checkpoint": list(self.checkpoint),
        }
        del header["weights"]
        files = {name: np.frombuffer(each, np.uint8) for name, each in self.checkpoint.items()}
        return pack(header, {"weights": self.weights, **self.pool, **files})

    @classmethod
    def unpacked(cls, content: bytes) -> "Snapshot":
        header, arrays = unpack(content)
        pool = {name: arrays[name] for name in header.pop("pool")}
        files = {name: arrays[name].tobytes() for name in header.pop("checkpoint")}
        return cls(**header, weights=arrays["weights"], pool=pool, checkpoint=files)


class Score(NamedTuple):
    """What the evaluator has found of a snapshot.

    Attributes:
        means: The figures of the reported episodes, by name.
        value: The score: the mean `Evaluation.metric`, or else the Elo or the mean return.
        selection_value: Like `value`, on the episodes that choose the best model.
        is_improvement: That is above every earlier snapshot's.
        best_value: The reported score of the best model, which may be this one.
        acting: What an export of the snapshot records about how it was scored.
        timers: The evaluator's seconds since its last score, by phase.
        tasks: The means of each task.
        ratings: The opponents' Elo, if the policy was scored by games against those.
        by_policy: With several, each one's `last_eval_return` and any `best_eval_return`.
    """

    generation: str
    number: int
    env_steps: int
    means: dict[str, float]
    value: float
    selection_value: float
    is_improvement: bool
    best_value: float
    acting: dict[str, Any]
    timers: dict[str, float]
    tasks: dict[str, dict[str, float]] | None = None
    ratings: dict[str, float] | None = None
    by_policy: dict[str, dict[str, float]] | None = None

    def packed(self) -> bytes:
        return pack(self._asdict())

    @classmethod
    def unpacked(cls, content: bytes) -> "Score":
        return cls(**unpack(content).header)
