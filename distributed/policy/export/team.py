"""Exports several policies together, each into a folder of its name."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from distributed.collection.exported import ABOUT_FILE, AGENTS_BY_POLICY, FACTS_BY_POLICY
from distributed.collection.inference import PolicyGraph
from distributed.collection.players import Lineup
from distributed.config import formats
from distributed.config.settings.config import Config
from distributed.envs.spec.fields import ACTION_MASK, SEAT, EnvSpec, Observation
from distributed.envs.spec.seats import SeatView
from distributed.policy.actor import Actor
from distributed.policy.export.exporter import Exporter
from distributed.storage.atomic_folders import replace_files
from distributed.storage.own_files import AGENTS_FILE, FILES_OF_ONE_POLICY
from distributed.transport.items import Vector


class TeamExporter:
    """Has the methods of `Exporter`, for weights that are those of one policy after another.

    Args:
        actors: Those of the policies that are trained, by name.
        config: The whole run's settings.
        spec: The whole environment's spaces.
        seats: Of every policy.

    Attributes:
        graphs: Of the policies that convert to ONNX.
        why_no_graph: Why one does not, if any.
    """

    def __init__(
        self,
        actors: Mapping[str, Actor],
        config: Config,
        spec: EnvSpec,
        seats: Mapping[str, Sequence[int]],
    ) -> None:
        self.spec = spec
        self.seats = seats
        exporters = {name: Exporter(x, config.of_policy(name)) for name, x in actors.items()}
        self._exporters = exporters
        self.graphs: dict[str, PolicyGraph] = {n: x.graph for n, x in exporters.items() if x.graph}
        self.why_no_graph = max(each.why_no_graph for each in exporters.values())
        self.can_sample = any(each.can_sample for each in exporters.values())
        self._ends = np.cumsum([len(actor.flat_weights()) for actor in actors.values()])
        self._agents = {name: [spec.agents[seat] for seat in seats[name]] for name in actors}
        self._about = {
            formats.VERSION_KEY: formats.EXPORT.version,
            "algorithm": config.run.algorithm,
            "spaces": spec.to_json(),
            AGENTS_BY_POLICY: self._agents,
        }

    def random_player(self) -> Lineup:
        return Lineup.of(self.seats, {n: x.random_player() for n, x in self._exporters.items()})

    def policy(self, weights: Vector, *, greedy: bool) -> Lineup:
        """Returns the trained policies in their seats."""
        parts = self._split(weights).items()
        return Lineup.of(
            self.seats, {n: self._exporters[n].policy(x, greedy=greedy) for n, x in parts}
        )

    def merged(self, weights: Vector, newer: Vector, policies: Collection[str]) -> Vector:
        """Returns `weights`, with those of these policies taken from `newer`."""
        old, new = self._split(weights), self._split(newer)
        return np.concatenate([(new if name in policies else old)[name] for name in old])

    def export(
        self,
        folder: Path,
        weights: Vector,
        facts: Mapping[str, Any],
        observations: Observation,
        live: Mapping[str, Actor] | None = None,
    ) -> None:
        files = self.checked_files(weights, facts, observations, live)
        ours = rf"policy\.json|({'|'.join(self._exporters)})/{FILES_OF_ONE_POLICY}"
        replace_files(folder, files, ours, manifest=ABOUT_FILE)

    def checked_files(
        self,
        weights: Vector,
        facts: Mapping[str, Any],
        observations: Observation,
        live: Mapping[str, Actor] | None = None,
    ) -> dict[str, bytes]:
        def files_of(name: str, own: Vector, its_facts: Any, seen: Observation) -> dict[str, bytes]:
            actor = live[name] if live else None
            return self._exporters[name].checked_files(own, its_facts, seen, actor)

        return self._in_folders(files_of, weights, facts, observations)

    def checked_tflite(
        self, weights: Vector, facts: Mapping[str, Any], observations: Observation
    ) -> dict[str, bytes]:
        def files_of(name: str, *own: Any) -> dict[str, bytes]:
            return self._exporters[name].checked_tflite(*own)

        return self._in_folders(files_of, weights, facts, observations)

    def weights_of(self, folder: Path) -> Vector:
        return np.concatenate([x.weights_of(folder / name) for name, x in self._exporters.items()])

    def _in_folders(
        self,
        files_of: Callable[..., dict[str, bytes]],
        weights: Vector,
        facts: Mapping[str, Any],
        observations: Observation,
    ) -> dict[str, bytes]:
        """Calls `files_of` with each policy's name, weights, facts and observations."""
        files = {ABOUT_FILE: _as_file({**self._about, **facts})}
        common = {key: value for key, value in facts.items() if key != FACTS_BY_POLICY}
        for name, own_weights in self._split(weights).items():
            own_facts = common | facts.get(FACTS_BY_POLICY, {}).get(name, {})
            own = files_of(name, own_weights, own_facts, self._seen_by(name, observations))
            own[AGENTS_FILE] = _as_file(formats.EXPORT.stamped({"agents": self._agents[name]}))
            files |= {f"{name}/{file}": content for file, content in own.items()}
        return files

    def _seen_by(self, name: str, observations: Observation) -> Observation:
        """Returns a policy's own among the observations, or a blank one if it has had no turn."""
        inputs = self._exporters[name].spec.inputs
        is_own = np.isin(observations[SEAT], self.seats[name])
        if not is_own.any():
            blank = {field.name: field.blank(1) for field in inputs}
            return {n: np.ones_like(x) if n == ACTION_MASK else x for n, x in blank.items()}
        own = SeatView.of(self.spec, self.seats[name][0]).own(observations)
        return {field.name: own[field.name][is_own] for field in inputs}

    def _split(self, weights: Vector) -> dict[str, Vector]:
        return dict(zip(self._exporters, np.split(weights, self._ends[:-1]), strict=True))


RunExporter = Exporter | TeamExporter


def run_exporter(
    actors: Mapping[str, Actor], config: Config, spec: EnvSpec, seats: Mapping[str, Sequence[int]]
) -> RunExporter:
    """Returns what exports a run's policies. `seats` is empty if there is only one."""
    if seats:
        return TeamExporter(actors, config, spec, seats)
    return Exporter(next(iter(actors.values())), config)


def _as_file(content: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(content, indent=2, allow_nan=False)}\n".encode()
