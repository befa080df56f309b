"""The builder of an off-policy algorithm."""

from distributed.algorithms.builder import Builder
from distributed.algorithms.datasets import Dataset, Supply
from distributed.algorithms.replay.collecting import ReplayCollectorBuilder
from distributed.algorithms.replay.dataset import ReplayDataset


class ReplayBuilder(ReplayCollectorBuilder, Builder):
    """Makes an off-policy algorithm, whose settings are `ReplaySettings`, from `Transitions`."""

    def make_dataset(self, supply: Supply) -> Dataset:
        return ReplayDataset(self.config, self.make_replay_rows(), supply)
