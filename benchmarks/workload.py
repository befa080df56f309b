"""The speed workloads: their settings, their peers and the ratio that each must reach."""

import dataclasses
import itertools
import os
from pathlib import Path
from typing import Any

from gin import config_parser

from benchmarks.window import Window

_FOLDER = Path(__file__).parent / "workloads"
LIBRARIES = {
    "sb3": "Stable-Baselines3",
    "sbx": "SBX",
    "sb3_contrib": "sb3-contrib",
    "rejax": "Rejax",
}


@dataclasses.dataclass(frozen=True)
class Peer:
    """One way to run one library."""

    library: str
    vector: str
    threads: int

    def __str__(self) -> str:
        return f"{LIBRARIES[self.library]} ({self.vector}, threads={self.threads})"


@dataclasses.dataclass(frozen=True)
class Workload:
    """A gin file in workloads/, and how it is measured."""

    name: str
    target_ratio: float
    peer_settings: str  # The workload whose gin file the peers follow.
    libraries: tuple[str, ...]
    vectors: tuple[str, ...]
    window: Window
    trial: Window  # A short one, for finding each peer's fastest settings.
    anchors: tuple[str, ...] = ()  # Libraries that are shown, and are no part of the ratio.

    def candidates(self, library: str) -> list[Peer]:
        """Returns the ways to run `library` that could be its fastest."""
        cores = len(os.sched_getaffinity(0))
        # JAX's threads are one or all.
        threads = sorted({1, cores} if library in ("sbx", "rejax") else {1, min(2, cores), cores})
        vectors = ("compiled",) if library == "rejax" else self.vectors
        return [Peer(library, *choice) for choice in itertools.product(vectors, threads)]


_CARTPOLE = Workload(
    name="cartpole",
    target_ratio=5,
    peer_settings="cartpole",
    libraries=("sb3", "sbx"),
    vectors=("dummy", "subproc"),
    window=Window(warmup_steps=10 * 2048, seconds=10, least_steps=3 * 2048),
    trial=Window(warmup_steps=3 * 2048, seconds=2, least_steps=2048),
)
_SAC = Workload(
    name="sac",
    target_ratio=3,
    peer_settings="sac",
    libraries=("sb3", "sbx"),
    vectors=("dummy",),
    window=Window(warmup_steps=2000, seconds=10, least_steps=96),
    trial=Window(warmup_steps=1200, seconds=3, least_steps=32),
)
_DQN = dataclasses.replace(_SAC, name="dqn", target_ratio=2, peer_settings="dqn")
_MARIO = Workload(
    name="mario_nes_py",
    target_ratio=2.2,
    peer_settings="mario_nes_py",
    libraries=("sb3",),
    vectors=("dummy", "subproc"),
    # The warm-up also uses up what Rollcast collected while its learner was compiling.
    window=Window(warmup_steps=3 * 1024, seconds=30, least_steps=3 * 1024),
    trial=Window(warmup_steps=1024, seconds=0, least_steps=1024),
)
WORKLOADS = {
    workload.name: workload
    for workload in (
        _CARTPOLE,
        dataclasses.replace(
            _CARTPOLE,
            name="cartpole_native",
            target_ratio=8,
            anchors=("rejax",),
            vectors=("dummy", "subproc", "native"),
        ),
        dataclasses.replace(
            _CARTPOLE,
            name="cartpole_recurrent",
            target_ratio=15,
            peer_settings="cartpole_recurrent",
            libraries=("sb3_contrib",),
            window=Window(warmup_steps=5 * 2048, seconds=10, least_steps=3 * 2048),
            trial=Window(warmup_steps=2048, seconds=2, least_steps=2048),
        ),
        _SAC,
        _DQN,
        dataclasses.replace(_DQN, name="dqn_prioritized"),
        _MARIO,
        dataclasses.replace(_MARIO, name="mario_retro", target_ratio=3.6),
    )
}


def gin_file(name: str) -> Path:
    return _FOLDER / f"{name}.gin"


def read_bindings(name: str) -> dict[str, Any]:
    """Returns the bindings of a workload's gin file, which must include no other."""
    with gin_file(name).open() as file:
        statements = config_parser.ConfigParser(file, parser_delegate=None)
        return {f"{each.selector}.{each.arg_name}": each.value for each in statements}
