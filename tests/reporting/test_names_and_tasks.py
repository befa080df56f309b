"""Info keys that are named like our metrics, and runs with very many tasks."""

import json

import pytest

from distributed.envs.batches.batch import Game
from distributed.experience.episodes import seat_episode, team_episode
from distributed.reporting.records.monitor import Episode
from distributed.reporting.records.task_report import MOST_TASKS, TaskReport, task_means


@pytest.mark.parametrize(
    "key",
    ["return", "episode_length", "policy_lag", "return_std", "elo", "episodes", "win_vs_pool"],
)
def test_an_info_key_never_takes_the_name_of_one_of_ours(key):
    episode = Episode(1.0, 2, {key: 7.0, "win": 1.0}, "a")
    expected = {"return": 1, "episode_length": 2, f"info_{key}": 7, "win": 1}
    assert episode.values() == expected
    assert task_means([episode]) == {"a": expected | {"episodes": 1}}


def test_an_info_key_is_neither_a_games_outcome_nor_an_agents_return():
    game = Game(
        env=0, returns=[1.0, 2.0], length=3, metrics={"win": 7.0, "return_a": 8.0}, task=None
    )
    seat = seat_episode(game, ["a", "b"], 0).values()
    assert [seat[name] for name in ("win", "info_win", "return_a", "info_return_a")] == [0, 7, 1, 8]
    team = team_episode(game, ["a", "b"]).values()
    assert [team[name] for name in ("win", "return_a", "info_return_a")] == [7, 1, 8]


def test_the_report_keeps_the_latest_tasks_and_all_that_were_saved(caplog):
    report = TaskReport({})
    for number in range(2 * MOST_TASKS):
        report.add([Episode(1.0, 1, {}, str(number)), Episode(1.0, 1, {}, "regular")])
    tasks = report.to_json()["train"]
    assert len(tasks) == MOST_TASKS
    assert tasks["regular"]["episodes"] == 2 * MOST_TASKS
    assert str(2 * MOST_TASKS - 1) in tasks
    assert caplog.messages == ["tasks.json keeps only the latest 10,000 tasks."]

    saved = {"train": {str(n): {"episodes": 1} for n in range(MOST_TASKS + 5)}, "eval": {}}
    resumed = TaskReport(saved)
    resumed.add([Episode(1.0, 1, {}, "0")])
    assert json.loads(json.dumps(resumed.to_json()))["train"].keys() == saved["train"].keys()
