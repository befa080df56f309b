"""An error names an option as its caller writes it, and leaves the user's own text alone."""

import pytest

import distributed
from distributed.config.errors import SettingsError, called_from_python, option
from distributed.launchers.local.children import call_in_child
from distributed.process.threads import start_thread


@pytest.mark.parametrize(
    ("given", "flag", "argument"),
    [
        (["root_dir"], "--root_dir", "root_dir"),
        (["force", True], "--force", "force=True"),
        (["algorithm", "ppo"], "--algorithm=ppo", "algorithm='ppo'"),
        (["jobs", 1], "--jobs=1", "jobs=1"),
    ],
)
def test_an_option_is_a_flag_or_an_argument(given, flag, argument):
    with called_from_python():
        assert option(*given) == argument
    assert option(*given) == flag


def test_threads_and_child_processes_speak_as_their_caller_does():
    said = []
    with called_from_python():
        start_thread("test", lambda: said.append(option("seed"))).join()
        said.append(call_in_child(option, "seed", timeout_s=60))
    assert [*said, call_in_child(option, "seed", timeout_s=60)] == ["seed", "seed", "--seed"]


def test_the_users_text_stays(tmp_path):
    with pytest.raises(SettingsError, match=r"^demonstrations:.*--force b"):
        distributed.pretrain(tmp_path / "run", tmp_path / "a --force b", env="CartPole-v1")
