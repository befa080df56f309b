"""What the learner and the other roles tell each other every second."""

import dataclasses
import time
from typing import Any, Self

from distributed.config.errors import SettingsError
from distributed.storage.directory import OUTCOMES
from distributed.transport.items import pack, unpack


@dataclasses.dataclass(frozen=True)
class _Record:
    def packed(self) -> bytes:
        return pack(vars(self))

    @classmethod
    def unpacked(cls, content: bytes) -> Self:
        header = unpack(content).header
        # Fields that a later release adds within this protocol version are passed over.
        known = {f.name: header[f.name] for f in dataclasses.fields(cls) if f.name in header}
        try:
            return cls(**known)
        except TypeError:
            raise SettingsError("A server holds an item that Rollcast did not write.") from None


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
        bindings: The user's own, on which a collector must agree if it uses them.
        network_digest: With `bindings`, it stands for what the policy computes when it acts.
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
    bindings: dict[str, str] = dataclasses.field(default_factory=dict)
    network_digest: str = ""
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


@dataclasses.dataclass(frozen=True)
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
