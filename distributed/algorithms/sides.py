"""Groups a game's agents into sides, each of which has one policy."""

import fnmatch
import re
from collections.abc import Mapping, Sequence

from distributed.config.errors import SettingsError, did_you_mean
from distributed.config.settings.config import Config
from distributed.config.settings.shared import POLICY_NAME, Agents
from distributed.envs.spec.fields import EnvSpec
from distributed.envs.spec.seats import SeatView

_ONE_POLICY = "This run has one policy. Agents.policies gives it several."


def seats_by_policy(settings: Agents, spec: EnvSpec) -> dict[str, list[int]]:
    """Returns the seats of each of several policies, fixed ones included, or nothing for one.

    Raises:
        SettingsError: The groups do not cover the agents, or hold agents whose spaces differ.
    """
    if not settings.policies:
        return _by_kind(spec)
    if not spec.agents:
        raise SettingsError("Agents.policies needs a PettingZoo environment.")
    groups = {name: _matching(name, each, spec.agents) for name, each in settings.policies.items()}
    for seat, agent in enumerate(spec.agents):
        names = [name for name, seats in groups.items() if seat in seats]
        if len(names) != 1:
            found = " and ".join(map(repr, names)) or "none"
            raise SettingsError(
                f"Agents.policies must give each agent one policy, and gives {agent!r} {found}."
            )
    for name, (first, *others) in groups.items():
        for other in others:
            if SeatView.of(spec, other) != SeatView.of(spec, first):
                raise SettingsError(
                    f"Agents.policies gives {spec.agents[first]!r} and {spec.agents[other]!r} the "
                    f"policy {name!r}, and their spaces differ. Give each kind its own."
                )
    return groups if len(groups) > 1 else {}


def with_policies(config: Config, spec: EnvSpec) -> Config:
    """Returns the config in which `Agents.policies` lists the policies, if there are several."""
    groups = seats_by_policy(config.agents, spec)
    names = list(groups)
    for setting, named in (("Agents.fixed", config.agents.fixed), ("A gin scope", config.scoped)):
        if unknown := [name for name in named if name not in groups]:
            known = f"The policies are {', '.join(names)}." if names else _ONE_POLICY
            hint = did_you_mean(unknown[0], names)
            raise SettingsError(f"{setting} names the policy {unknown[0]!r}.{hint} {known}")
    if not groups:
        return config.changed("agents", policies={})
    if not config.agents.policies:
        listed = {name: [_literal(spec.agents[seat]) for seat in groups[name]] for name in groups}
        config = config.changed("agents", policies=listed)
    trained = config.agents.trained
    if not trained:
        raise SettingsError("Agents.fixed names every policy, which leaves nothing to train.")
    if len(trained) == 1 and config.self_play.is_competitive:
        raise SettingsError(
            f"Only {trained[0]!r} is trained, and Agents.fixed says whom it plays. Leave out "
            "SelfPlay.enabled and SelfPlay.opponent."
        )
    return config.noting(_described(groups, spec.agents, config.agents.fixed))


def _by_kind(spec: EnvSpec) -> dict[str, list[int]]:
    """Names each kind after its agents, less their numbers, where that tells the kinds apart."""
    kinds = range(len(spec.kinds))
    groups = [[seat for seat, kind in enumerate(spec.kind_by_seat) if kind == k] for k in kinds]
    firsts = [re.sub(r"\W", "_", spec.agents[seats[0]], flags=re.ASCII) for seats in groups]
    for names in ([re.sub(r"_?\d+$", "", name) for name in firsts], firsts):
        if len(set(names)) == len(names) and all(re.fullmatch(POLICY_NAME, x) for x in names):
            return dict(zip(names, groups, strict=True))
    return {f"policy_{kind}": seats for kind, seats in enumerate(groups)}


def _matching(name: str, patterns: Sequence[str], agents: Sequence[str]) -> list[int]:
    seats: set[int] = set()
    for pattern in patterns or [""]:
        found = {
            seat
            for seat, agent in enumerate(agents)
            if agent == pattern or fnmatch.fnmatchcase(agent, pattern)
        }
        if not found:
            raise SettingsError(
                f"Agents.policies gives {name!r} the agents {pattern!r}, and there are none."
                f"{did_you_mean(pattern, agents)} The agents are {', '.join(agents):.300}."
            )
        seats |= found
    return sorted(seats)


def _literal(agent: str) -> str:
    """Returns a pattern that matches only this name."""
    return re.sub(r"[*?[]", r"[\g<0>]", agent)


def _described(
    groups: Mapping[str, Sequence[int]], agents: Sequence[str], fixed: Mapping[str, str]
) -> str:
    sides = []
    for name, seats in groups.items():
        more = f" and {len(seats) - 1:,} more" if len(seats) > 1 else ""
        player = f", played by {fixed[name]}" if name in fixed else ""
        sides.append(f"{name} ({agents[seats[0]]}{more}{player})")
    return f"The policies are {', '.join(sides)}."
