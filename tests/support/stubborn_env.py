"""An environment that no signal gets out of."""

import contextlib
import sys
import time

import gymnasium


class Stubborn(gymnasium.Env):
    def __init__(self):
        while True:
            with contextlib.suppress(BaseException):
                print("Stubborn is stuck.", file=sys.stderr, flush=True)
                time.sleep(3600)
