"""What a user might name in gin: hooks, environments and encoders."""

import ctypes
import json
import math
import time
from pathlib import Path

import distributed
from tests.support.known_answers import Constant, Sleepy


class Diary(distributed.Callback):
    """Writes each event as a line of JSON."""

    def __init__(self, path):
        self._path = Path(path)

    def _write(self, event):
        entry = [event.kind, event.env_steps, dict(event.metrics), str(event.path)]
        with self._path.open("a") as file:
            print(json.dumps(entry), file=file)

    on_update = on_evaluation = on_checkpoint = on_end = _write


def raise_on_update(event):
    raise KeyError("no such dashboard")


def count_episodes(result):
    return len((result.root_dir / "monitor.csv").read_text().splitlines()) - 2


def learns_too_fast(config):
    return config.algorithm.learning_rate > 0.1


class Spoilt(Constant):
    """Pays NaN from the hundredth step of its lifetime."""

    _lifetime = 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self._lifetime += 1
        return observation, math.nan if self._lifetime >= 100 else reward, *rest


def scalar_encoder(spec):
    import tensorflow as tf

    return tf.keras.layers.Lambda(lambda leaves: tf.reduce_sum(leaves["observation"]))


def batch_dependent_encoder(spec):
    import tensorflow as tf

    def centred(leaves):
        return 1000 * (leaves["observation"] - tf.reduce_mean(leaves["observation"], 0))

    return tf.keras.layers.Lambda(centred)


def block_for_good(event):
    (event.path / "blocked").touch()
    time.sleep(3600)


def block_in_native_code(event):
    """Python runs no signal handler until the call returns."""
    (event.path / "blocked").touch()
    lock, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    libc.pthread_mutex_lock(lock)
    libc.pthread_mutex_lock(lock)


class Chatty(Sleepy):
    def step(self, action):
        print("x" * 500)
        return super().step(action)


def with_server(at=None):
    return Sleepy()
