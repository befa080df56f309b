"""PPO whose collectors send their first unroll over and over, so that only the learner works."""

import functools
from typing import Any

from distributed.extend import PPOBuilder


class CannedPPO(PPOBuilder):
    def make_unroller(self, *parts: Any) -> Any:
        unroller: Any = super().make_unroller(*parts)
        first = functools.cache(functools.partial(unroller.unroll, lambda steps: None))
        unroller.unroll = lambda after_steps: first()
        return unroller

    def make_packer(self) -> Any:
        pack = super().make_packer()
        shipments: list[Any] = []

        def pack_once(unroll: Any) -> Any:
            if not shipments:
                shipments.append(pack(unroll))
            return shipments[0]

        return pack_once
