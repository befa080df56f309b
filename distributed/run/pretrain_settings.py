"""The gin section `Pretrain`."""

import dataclasses

from distributed.run.section import Section, setting


@dataclasses.dataclass(frozen=True)
class Pretrain(Section):
    """How `rollcast pretrain` clones demonstrations. Training ignores these."""

    n_epochs: int | None = setting(
        None,
        "Passes over the demonstrations. None: enough for 10,000 minibatches, from 10 to 1,000.",
        least=1,
        most=100_000,
    )
    batch_size: int = setting(256, "Steps in one minibatch.", least=1, most=10**6)
    learning_rate: float | None = setting(
        None,
        "Adam's first step size, which falls to 0 along a cosine. None: 0.003, or 0.0005 for "
        "images.",
        above=0,
        most=10,
    )
    held_out: float = setting(
        0.1, "The share of episodes that is scored and not trained on.", least=0, most=0.9
    )
    label_smoothing: float = setting(
        0.02,
        "The probability that the clone spreads evenly over the legal choices, for exploration.",
        least=0,
        most=0.9,
    )
    min_std: float = setting(
        0.2,
        "The clone's least standard deviation, where bounded Box actions run from -1 to 1.",
        least=0.001,
        most=2,
    )
    sequence_length: int = setting(
        64, "Steps that a gradient goes back through a policy's memory.", least=1, most=10_000
    )
    freeze_normalization: bool = setting(
        True, "Runs that start from the clone keep the demonstrations' observation statistics."
    )
