"""What a launch makes of the run that it resumes, and of the disk. No role is started."""

import shutil

import pytest

from distributed.algorithms.replay import saved_replay as space_checks
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources
from distributed.config.settings.options import Start
from distributed.roles.learner.checks.env import check_envs
from distributed.roles.learner.checks.launch import check_run, load_run_config
from distributed.roles.learner.claim import claim_directory, describe_run
from distributed.storage.checkpoints import save_checkpoint
from distributed.storage.directory import RunDirectory
from tests.support.commands import ROOT

RESUME = Start(resume=True)
FINISHED = ROOT / "tests/compatibility/releases/7075f6c/runs/ppo_vector"
WITH_BONUS = (
    "import tests.support.configurables",
    "Env.wrappers = ['tests.support.configurables:with_bonus']",
    "with_bonus.bonus = 1",
)


def checked(directory, *bindings, **flags):
    config = load_run_config(directory, Sources([], bindings, flags), RESUME)
    return check_run(config, check_envs(config), directory, RESUME)


def claim(directory, run):
    claim_directory(run, describe_run(run))


@pytest.fixture
def finished(tmp_path):
    return RunDirectory(shutil.copytree(FINISHED, tmp_path / "run"))


@pytest.fixture
def with_replay(tmp_path, load):
    directory = RunDirectory(tmp_path / "run")
    claim(directory, checked(directory, *WITH_BONUS, env="Pendulum-v1", algorithm="sac"))
    state = {"counters": {"trained": 640}, "dataset": {"segments": [["a.blocks", 10]]}}
    save_checkpoint(directory.checkpoints, 640, lambda _: None, state)
    directory.replay.mkdir()
    (directory.replay / "a.blocks").touch()
    return directory


def test_a_spent_run_refuses_what_would_change_nothing_and_scores_again_on_request(finished):
    assert checked(finished, save_freq=7).is_spent
    assert not checked(finished, eval_episodes=7).is_spent
    for change in ({"gamma": 0.5}, {"seed": 77}, {"max_episode_steps": 9}):
        with pytest.raises(SettingsError, match="has spent its budget"):
            checked(finished, **change)
    notes = checked(finished, gamma=0.5, total_timesteps=10**6).config.notes
    assert any("PPO.gamma from" in note for note in notes)


def test_an_earlier_releases_budget_outlasts_a_resume_that_saves_nothing(finished):
    steps = finished.read_summary()["env_steps"]
    claim(finished, checked(finished, total_timesteps=10**6))
    again = checked(finished)
    assert again.config.run.total_timesteps >= 10**6
    assert again.budgets.progress(steps) == 1
    assert (again.checkpoint.folder / "keep").exists()


@pytest.mark.parametrize("change", ["SAC.gamma = 0.5", "with_bonus.bonus = 2"])
def test_a_change_that_the_saved_replay_does_not_fit_is_refused(with_replay, change):
    assert checked(with_replay, "SAC.tau = 0.1").checkpoint
    with pytest.raises(SettingsError, match="saved replay does not fit"):
        checked(with_replay, change)
    shutil.rmtree(with_replay.replay)
    assert any("no longer in" in note for note in checked(with_replay, change).config.notes)


def test_a_large_replay_is_announced_and_refused_where_it_does_not_fit(tmp_path, monkeypatch):
    def launch(free, memory, *bindings):
        usage = shutil.disk_usage(tmp_path)._replace(free=free)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
        monkeypatch.setattr(space_checks, "usable_memory", lambda: memory)
        flags = {"env": "Pendulum-v1", "algorithm": "sac", "total_timesteps": 10**7}
        return checked(RunDirectory(tmp_path), "SAC.buffer_size = 5_000_000", *bindings, **flags)

    assert any("0.2 GB of disk" in note for note in launch(10**9, 10**9).config.notes)
    with pytest.raises(SettingsError, match=r"has room for 0\.10 GB"):
        launch(10**8, 10**9)
    with pytest.raises(SettingsError, match=r"has 0\.10 GB of memory"):
        launch(10**9, 10**8)
    assert launch(10**8, 10**8, "SAC.save_replay = False")
