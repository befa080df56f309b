import numpy as np
import pytest

from distributed.roles.learner.budgets import Budgets


def test_one_budget_gives_the_share_of_its_steps():
    budgets = Budgets.of(1000).resumed(400, 1000)
    assert [budgets.progress(steps) for steps in (0, 250, 1200)] == [0, 0.25, 1]
    assert budgets.annealing(250, 100) == 0.25


def test_progress_goes_on_from_where_it_was_over_several_resumes():
    budgets = Budgets.of(1000).resumed(500, 10_500).resumed(5500, 6000)
    steps = [250, 500, 5500, 5750, 6000]
    assert [budgets.progress(each) for each in steps] == [0.25, 0.5, 0.75, 0.875, 1]
    assert [budgets.annealing(each, 64) for each in steps] == [0.25, 0.5, 0.75, 0.875, 1]


def test_a_resume_from_an_earlier_checkpoint_forgets_the_later_budgets():
    budgets = Budgets.of(1000).resumed(800, 9000).resumed(500, 1500)
    assert [budgets.progress(steps) for steps in (500, 1000)] == [0.5, 0.75]


def test_annealing_that_has_run_out_goes_back_smoothly_and_ends_again():
    budgets = Budgets.of(1000).resumed(1000, 11_000)
    steps = np.arange(1000, 11_001, 10)
    annealing = np.array([budgets.annealing(each) for each in steps])
    assert {budgets.progress(each) for each in steps} == {1}
    assert (annealing[0], annealing[100], annealing[-1]) == (1, 0.5, 1)
    assert np.abs(np.diff(annealing)).max() < 0.006


def test_a_single_added_update_is_not_wasted():
    assert Budgets.of(900).resumed(900, 1000).annealing(900, 100) == pytest.approx(0.944, abs=1e-3)
