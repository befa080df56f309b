import gin
import pytest

from distributed.config.gin.loading import Sources, load_config


@pytest.fixture
def load(tmp_path):
    """Loads gin text as the file run.gin, with bindings and flags over it."""

    def load(text="", *bindings, collectors=None, n_envs=None, **shorthands):
        path = tmp_path / "run.gin"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return load_config(Sources([str(path)], bindings, shorthands, collectors, n_envs))

    yield load
    gin.clear_config()
