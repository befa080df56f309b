"""The builder of an off-policy algorithm."""

from distributed.algorithms.builder import Builder
from distributed.algorithms.datasets import Dataset, Supply
from distributed.algorithms.replay.collecting import ReplayCollectorBuilder
from distributed.algorithms.replay.dataset import ReplayDataset
from distributed.config.settings.shared import POLICY


class ReplayBuilder(ReplayCollectorBuilder, Builder):
    """Makes an off-policy algorithm, whose settings are `ReplaySettings`, from `Transitions`."""

    def make_dataset(self, supply: Supply) -> Dataset:
        builders = supply.builders or {POLICY: self}
        rows = {name: builder.make_replay_rows() for name, builder in builders.items()}
        return ReplayDataset(supply.config or self.config, rows, supply)
