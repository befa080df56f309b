import pytest

from distributed.api.error_wording import speaks_of_arguments
from distributed.config.errors import DeadlineError


@speaks_of_arguments
def fail(message, cause=None, jobs=None, **flags):
    raise DeadlineError(message()) from cause


def reworded(message, **arguments):
    with pytest.raises(DeadlineError) as caught:
        fail(lambda: message, **arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Give --force, or the run's --root_dir.", "Give force=True, or the run's --root_dir."),
        ("Use --algorithm=ppo.", 'Use algorithm="ppo".'),
        ("--n_envs=32: too many for --jobs=2.", "n_envs=32: too many for jobs=2."),
        ("Not '--seed' (--seed).", "Not '--seed' (seed)."),
    ],
)
def test_a_flag_becomes_the_argument_if_there_is_one(message, expected):
    assert reworded(message) == expected


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("Env.args is '--seed=3 --force'.", {}),
        ("`rollcast train --resume` finishes it.", {}),
        ("The build ended. Its output:\nusage: sim --seed N", {}),
        ("It failed: ValueError: give --seed", {}),
        ("Scale raised: give --seed", {}),
        ("Cannot make it: give --seed", {"cause": ValueError("give --seed")}),
        ("/data/--force and /data/a --force b exist.", {"init_from": "/data/a --force b/"}),
        ("There is no level --seed 3.", {"env_kwargs": {"levels": ["--seed 3"]}}),
        ("--seeds and --env-id are not ours.", {}),
    ],
)
def test_the_users_text_and_commands_stay(message, arguments):
    assert reworded(message, **arguments) == message
