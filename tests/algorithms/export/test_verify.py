from types import SimpleNamespace

import numpy as np
import pytest

from distributed.config.errors import RollcastError
from distributed.policy.export.verify import check_agreement
from tests.support.in_process import make_builder, observations


def test_a_tie_excuses_only_the_actions_that_are_tied():
    builder = make_builder()
    actor, seen = builder.make_actor(), observations(builder)
    actor.load_flat_weights(0 * actor.flat_weights().numpy())
    actor.head.logits.bias.assign([1, 0.9999, 0, 0])

    def always(action):
        return SimpleNamespace(act=lambda x: np.full(len(x["observation"]), action), reset=tuple)

    check_agreement(actor, {"The best": always(-1), "The second": always(0)}, seen)
    with pytest.raises(RollcastError, match="The third disagrees"):
        check_agreement(actor, {"The third": always(1)}, seen)
