"""Prints, as JSON, the greedy actions of a run's exports and of its newest checkpoint.

The observations are seeded, so every release must print the same for the same run.
"""

import json
import sys

import numpy as np

import distributed
from distributed.algorithms.builder import builder_class
from distributed.config.gin.loading import Sources, load_config
from distributed.envs.spec.fields import EnvSpec
from distributed.storage.checkpoints import newest_checkpoint
from distributed.storage.directory import RunDirectory

COUNT = 16


def observations(spec):
    random, batch = np.random.default_rng(0), {}
    for field in spec.observation:
        low, high = (np.clip(bound, -255, 255) for bound in field.bounds)
        # Samples of one brightness would all get the same action.
        shares = random.random((COUNT, field.size)) ** random.uniform(0.1, 10, (COUNT, 1))
        values = low + (high - low) * shares
        batch[field.name] = values.reshape(COUNT, *field.shape).astype(field.dtype)
    return batch


def greedy_actions(root):
    directory = RunDirectory(root)
    spec = EnvSpec.from_json(directory.described()["spaces"])
    batch, actions = observations(spec), {}
    for which, folder in (("best", directory.best_model), ("final", directory.policy)):
        if folder.exists():
            actions[which] = distributed.load_policy(root, which).act(batch).tolist()
    config = load_config(Sources([str(directory.config)]))
    builder = builder_class(config)(config, spec)
    agent = builder.make_agent(builder.make_actor())
    agent.restore(newest_checkpoint(directory.checkpoints).prefix, everything=True)
    noise = np.zeros((COUNT, agent.actor.noise.size), np.float32)
    actions["checkpoint"] = agent.actor.act(batch, noise).action.numpy().tolist()
    return actions


if __name__ == "__main__":
    print(json.dumps(greedy_actions(sys.argv[1])))
