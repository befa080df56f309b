"""Runs Rejax's PPO once, in .venv-rejax, given the JSON request of benchmarks/peer.py.

Rejax compiles a CartPole of its own into the update, so it is an anchor and no peer: it cannot
train on a user's Python environment.
"""

import json
import sys
import time
from importlib import metadata
from pathlib import Path

import jax
import rejax

from benchmarks.window import Mark, Window, steps_per_s

_UPDATES_PER_CALL = 10


def main() -> None:
    request = json.loads(sys.argv[1])
    settings = request["settings"]
    envs = settings["Collection.collectors"] * settings["Collection.envs_per_collector"]
    algorithm = rejax.PPO.create(
        env=settings["Env.id"],
        num_envs=envs,
        num_steps=settings["PPO.n_steps"] // envs,
        num_epochs=settings["PPO.n_epochs"],
        num_minibatches=settings["PPO.n_steps"] // settings["PPO.batch_size"],
        agent_kwargs={
            "hidden_layer_sizes": settings["Policy.net_arch"],
            "activation": settings["Policy.activation_fn"],
        },
    )

    @jax.jit
    def train(state: object) -> object:
        return jax.lax.fori_loop(
            0, _UPDATES_PER_CALL, lambda _, state: algorithm.train_iteration(state), state
        )

    window = Window(**request["window"])
    state = algorithm.init_state(jax.random.PRNGKey(0))
    marks: list[Mark] = []
    while not (ends := window.find(marks)):
        state = jax.block_until_ready(train(state))
        marks.append(Mark(time.perf_counter(), int(state.global_step)))
    versions = {name: metadata.version(name) for name in ("rejax", "gymnax", "jax")}
    result = {"steps_per_s": steps_per_s(*ends), "versions": versions}
    Path(request["answer"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
