"""LLVM's inliner as a Gymnasium environment. An episode compiles one module."""

from typing import Any

import gymnasium
import numpy as np
from compiler import Compilation
from corpus import read_corpus


class Inliner(gymnasium.Env):
    """Shows each call site's features, and inlines it on action 1.

    The only reward comes at the end: by how many percent the module is smaller than -Oz makes it.
    Modules with over `max_decisions` call sites are left out, since each takes long and says
    little about any one decision.
    """

    def __init__(
        self, corpus: str = "corpus", split: str = "train", max_decisions: int = 600
    ) -> None:
        modules = read_corpus(corpus, split)
        self._modules = [each for each in modules if 0 < each.decisions <= max_decisions]
        if not self._modules:
            raise ValueError(f"No module in {split} has from 1 to {max_decisions} decisions.")
        self._compilation = Compilation(min(self._modules, key=lambda each: each.decisions).file)
        shape = (len(self._compilation.feature_names),)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._compilation.close()
        self._module = self._modules[self.np_random.integers(len(self._modules))]
        self._compilation = Compilation(self._module.file)
        return self._compilation.site.features, {"module": self._module.name}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self._compilation.decide(action)
        if site := self._compilation.site:
            return site.features, 0.0, False, False, {}
        saved = 100 * (1 - self._compilation.size() / self._module.size)
        return np.zeros(self.observation_space.shape, np.float32), saved, True, False, {}

    def close(self) -> None:
        self._compilation.close()
