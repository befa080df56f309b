"""An environment behind a key, which prints its secrets as many client libraries do."""

import gin
import gymnasium

KEY = "swordfish"
ENV = f"{__name__}:connect"


@gin.configurable
def connect(api_key=None, dsn=""):
    print("connecting to", dsn, "with", api_key, flush=True)
    if api_key != KEY:
        raise PermissionError(f"The key {api_key} is wrong.")
    return gymnasium.make("CartPole-v1")
