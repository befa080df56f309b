"""Compares the bindings of the user's configurables that a collector uses with the learner's."""

import dataclasses
from collections.abc import Collection, Mapping

from distributed.config.credentials import without_secrets
from distributed.config.gin.gin_state import bound_parameters, recent_calls, serving_bindings
from distributed.config.gin_secrets import comparable
from distributed.config.settings.agreement import Terms, differences
from distributed.config.values import gin_text


def binding_terms(user_gin: str) -> Terms:
    """Returns each binding's value without its secrets, by gin's full name for it."""
    return {
        name: comparable(gin_text(without_secrets(value, name)))
        for name, value in bound_parameters(user_gin).items()
    }


@dataclasses.dataclass(frozen=True)
class OwnBindings:
    """A collector's bindings.

    Attributes:
        terms: As `binding_terms` gives them.
        of_network: The parameters that making the network was called with.
        network_digest: Stands for what that network computes when it acts.
    """

    terms: Terms
    of_network: Collection[str]
    network_digest: str

    def differences(self, learners: Terms, learners_digest: str) -> list[str]:
        """Describes each parameter that has been used here, and has another value there.

        A network's parameter that leaves its acting alone, such as a loss's weight, may differ.
        """
        if self.terms == learners:
            return []
        used = set(recent_calls())
        if not learners_digest or self.network_digest != learners_digest:
            used.update(self.of_network)
        ours = {name: _value_for(name, self.terms) for name in sorted(used)}
        return differences(ours, {name: _value_for(name, learners) for name in used}, "the learner")


def _value_for(parameter: str, terms: Mapping[str, str]) -> str:
    return next((terms[name] for name in serving_bindings(parameter) if name in terms), "not bound")
