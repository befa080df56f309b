"""Scores are true, and the best model is the good one (docs/guides/evaluation.md)."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

import distributed
from distributed.config.errors import SettingsError
from distributed.config.gin.loading import Sources, load_config
from distributed.config.settings.shared import Run
from distributed.coordination.messages import RunState, Snapshot
from distributed.envs.mario.options import Mario
from distributed.policy.export.exporter import Exporter
from distributed.process.deadlines import Watchdog
from distributed.roles.collector.seeding import collector_seeds
from distributed.roles.evaluator import episodes as episode_runner
from distributed.roles.evaluator.episodes import prefers_sampling, selection_seed
from distributed.roles.evaluator.scorer import Scorer
from distributed.roles.player import PlayOptions, load_play_config, play
from distributed.storage.checkpoints import checkpoint_at
from distributed.storage.directory import RunDirectory
from tests.support import scored_envs
from tests.support.commands import read_json
from tests.support.in_process import make_builder, random_weights


class Bench:
    """Scores policies that ignore what they see, in one run directory."""

    def __init__(self, root, env, *bindings, **kwargs):
        env = env if ":" in env else f"{scored_envs.__name__}:{env}"
        builder = make_builder("ppo", "Evaluation.video = False", *bindings, env=env, **kwargs)
        self.config, self.exporter = builder.config, Exporter(builder.make_actor(), builder.config)
        self.directory = RunDirectory(root)
        self.directory.config.write_text(self.config.to_gin())

    @contextlib.contextmanager
    def scorer(self, config=None):
        arguments = self.exporter, self.directory, Watchdog("test"), lambda: None, 0
        with Scorer(config or self.config, *arguments) as scorer:
            yield scorer

    def snapshot(self, env_steps, *logits, generation="a"):
        actor = self.exporter.actor
        weights = np.zeros_like(actor.flat_weights())
        (bias,) = [
            part for part in actor.weight_layout.split(weights) if part.shape == (len(logits),)
        ]
        bias[:] = logits
        files = {".index": f"the agent at {env_steps}".encode()}
        snapshot = Snapshot(generation, env_steps, env_steps, False, weights, checkpoint=files)
        return Snapshot.unpacked(snapshot.packed())

    def best(self):
        return read_json(self.directory.best_model / "policy.json")

    def played(self):
        config = load_play_config(self.directory, Sources(), None)
        policy = distributed.load_policy(self.directory.root)
        return play(config, policy, PlayOptions(config.evaluation.episodes), lambda *_: None)


def test_a_policy_that_must_be_random_is_scored_played_and_loaded_by_sampling(tmp_path):
    bench = Bench(tmp_path, "Corridor", "Env.max_episode_steps = 200")
    with bench.scorer() as scorer:
        score = scorer.score(bench.snapshot(1, 0.0, 0.3))
    assert -25 < score.value < -5
    assert bench.best()["greedy"] is False
    assert bench.played()["gauges"]["return"]["mean"] == score.value
    for greedy, actions in ((None, {0, 1}), (True, {1})):
        policy = distributed.load_policy(tmp_path, greedy=greedy, seed=0)
        assert {policy(0) for _ in range(30)} == actions

    with bench.scorer(bench.config.changed("evaluation", greedy=True)) as scorer:
        assert scorer.score(bench.snapshot(2, 0.0, 0.3)).value == -200


@pytest.mark.parametrize(
    ("gains", "is_preferred"),
    [([0, 0, 0], False), ([9, -8, 1], False), ([1, 0, 1, 0], True), ([1], True), ([-1], False)],
)
def test_sampling_is_preferred_only_for_more_than_luck(gains, is_preferred):
    greedy = [100.0 * seed for seed in range(len(gains))]
    sampled = [100.0 * seed + gain for seed, gain in enumerate(gains)]
    assert prefers_sampling(greedy, sampled) is is_preferred


def test_the_latest_wins_a_tie_keeps_its_checkpoint_and_is_scored_again_after_a_resume(tmp_path):
    bench = Bench(tmp_path, "Payout", "Env.max_episode_steps = 10", pays=[-1.5, -0.5])
    with bench.scorer() as scorer:
        policies = [(0.0, 1.0), (0.0, 2.0), (9.0, 0.0)]
        scores = [scorer.score(bench.snapshot(i + 1, *x)) for i, x in enumerate(policies)]
    assert [score.value for score in scores] == [-5, -5, -15]
    assert [score.is_improvement for score in scores] == [True, False, False]
    assert (bench.best()["env_steps"], bench.best()["greedy"]) == (2, True)
    assert len(list(bench.directory.best_checkpoints.iterdir())) == 1
    prefix = checkpoint_at(bench.directory, 2).prefix
    assert Path(f"{prefix}.index").read_text() == "the agent at 2"

    # Every score is now below the stored one.
    with bench.scorer(bench.config.changed("env", max_episode_steps=100)) as scorer:
        score = scorer.score(bench.snapshot(4, 9.0, 0.0, generation="b"))
        assert (score.value, score.best_value) == (-150, -50)
        assert (bench.best()["env_steps"], bench.best()["eval_return"]) == (2, -50)
        assert checkpoint_at(bench.directory, 2)
        scorer.score(bench.snapshot(5, 0.0, 1.0, generation="b"))
    assert bench.best()["env_steps"] == 5


def test_the_best_is_chosen_on_other_episodes_than_it_is_reported_on(tmp_path):
    bench = Bench(tmp_path, "Lottery", "Evaluation.greedy = True")
    evaluation = bench.config.evaluation

    def means_by_action(first_seed):
        seeds = range(first_seed, first_seed + evaluation.episodes)
        return np.mean([np.random.default_rng(seed).normal(size=5) for seed in seeds], axis=0)

    reported = means_by_action(evaluation.seed)
    chosen = means_by_action(selection_seed(evaluation)).argmax()
    assert chosen != reported.argmax()
    with bench.scorer() as scorer:
        for steps, action in enumerate((chosen, reported.argmax()), 1):
            score = scorer.score(bench.snapshot(steps, *np.eye(5)[action]))
    assert score.value == pytest.approx(reported.max())
    assert bench.best()["eval_return"] == score.best_value == pytest.approx(reported[chosen])
    assert bench.played()["gauges"]["return"]["mean"] == score.best_value


@pytest.mark.parametrize(
    ("env", "binding", "longest_episode", "expected"),
    [
        ("Marathon", "Env.max_episode_steps = 400", 0, 100),
        ("limited_marathon", "Env.workers = 1", 0, 100),
        ("Marathon", "", 300, 100),
        ("limited_marathon", "Evaluation.episode_cap = 200", 300, 0),
    ],
)
def test_an_episode_with_an_end_of_its_own_is_not_cut(
    tmp_path, monkeypatch, caplog, env, binding, longest_episode, expected
):
    monkeypatch.setattr(episode_runner, "_USUAL_CAP", 270)
    bench = Bench(tmp_path, env, binding, "Evaluation.episodes = 1", length=300)
    with bench.scorer() as scorer:
        snapshot = bench.snapshot(1, 0.0, 1.0)._replace(longest_episode=longest_episode)
        assert scorer.score(snapshot).value == expected
    assert bench.played()["returns"] == [expected]
    assert "had not ended" not in caplog.text


def test_an_endless_episode_is_cut_with_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(episode_runner, "_USUAL_CAP", 270)
    bench = Bench(tmp_path, "Payout", "Evaluation.episodes = 1", "Env.max_episode_steps = 1e9")
    with bench.scorer() as scorer:
        assert scorer.score(bench.snapshot(1, 0.0, 1.0)).value == 270
    assert "had not ended after 270 steps" in caplog.text


def test_a_masked_policy_refuses_to_act_without_its_mask(tmp_path):
    bench = Bench(tmp_path, "tests.support.known_answers:Cue", mask="info")
    weights = bench.exporter.actor.flat_weights().numpy()
    with bench.scorer() as scorer:
        bench.exporter.export(bench.directory.policy, weights, {}, scorer.observe(weights))
    policy = distributed.load_policy(tmp_path)
    assert policy(np.zeros(3), [0, 0, 1, 0]) == 1  # The actions start at -1.
    with pytest.raises(SettingsError, match="trained with action masks"):
        policy(np.zeros(3))


def test_each_agent_that_is_named_has_a_memory_of_its_own(tmp_path):
    bindings = "Policy.memory = 'gru'", "Env.agent_id = True"
    bench = Bench(tmp_path, "tests.support.games:Roles", *bindings, continuous=True, delay=3)
    weights = random_weights(bench.exporter.actor, 0)
    with bench.scorer() as scorer:
        bench.exporter.export(bench.directory.policy, weights, {}, scorer.observe(weights))
    cues = {"a": [0, 3, 3], "b": [2, 3, 3]}
    policy = distributed.load_policy(tmp_path)
    alone = {}
    for agent, seen in cues.items():
        policy.reset()
        alone[agent] = [policy(cue, agent=agent) for cue in seen]
    assert alone["a"][1] != alone["a"][2]
    policy.reset()
    for step in range(3):
        for agent, seen in cues.items():
            assert policy(seen[step], agent=agent) == alone[agent][step]
    policy.reset("a")
    assert policy(0, agent="a") == alone["a"][0]
    assert policy(2, agent="b") != alone["b"][0]


def env_seeds(**settings):
    run = RunState("run", "a", {})
    return [seed for task in (0, 1) for seed in collector_seeds(Run(**settings), 8, task, run).envs]


def test_runs_with_nearby_seeds_share_no_episode_with_each_other_or_with_evaluation():
    seeds = [seed for run in (0, 1, 2, 8, 10_000) for seed in env_seeds(seed=run)]
    assert len(set(seeds)) == len(seeds)
    assert min(seeds) > 100_000_000
    assert env_seeds(seed=1) == env_seeds(seed=1)
    assert env_seeds(seed=1, consecutive_seeds=True) == list(range(1, 17))


def test_a_recording_has_other_episodes_than_any_score(tmp_path):
    config = load_config(Sources(shorthands={"env": "CartPole-v1"}))
    (tmp_path / "config.gin").write_text(config.to_gin())

    def first_seed(**shorthands):
        sources = Sources(shorthands=shorthands)
        return load_play_config(RunDirectory(tmp_path), sources, None, records=True).evaluation.seed

    assert first_seed() >= selection_seed(config.evaluation) + 1_000_000
    assert first_seed(seed=7) == 7


@pytest.mark.parametrize("preset", ["mario_ppo.gin", "mario_stages_ppo.gin"])
def test_marios_presets_score_the_stages_that_they_train_on_by_the_games_rules(preset):
    stages = {"env_kwargs": {"stages": ["4-1"]}}
    config = load_config(Sources([preset], shorthands=stages))
    scored = Mario(**config.evaluation.env(config.env).kwargs)
    assert scored == Mario(stages=("4-1",), actions=scored.actions, size=scored.size)


@pytest.mark.parametrize(("metric", "best"), [(None, 2), ("is_success", 1)])
def test_the_metric_picks_the_best_model_and_gives_the_score(tmp_path, metric, best):
    bench = Bench(tmp_path, "tests.support.hard_envs:Tempting", f"Evaluation.metric = {metric!r}")
    with bench.scorer() as scorer:
        succeeding = scorer.score(bench.snapshot(1, 9.0, 0.0))
        earning = scorer.score(bench.snapshot(2, 0.0, 9.0))
    assert (succeeding.value, earning.value) == ((1, 0) if metric else (2, 5))
    assert (succeeding.means["return"], earning.means["return"]) == (2, 5)
    assert bench.best()["env_steps"] == best
    assert bench.played().get("score") == (1 if metric else None)


@pytest.mark.parametrize(
    ("binding", "size"),
    [
        ("Curriculum:\n levels = [{'size': 3}, {'size': 7}, {'delay_s': 0}]\n promote_at = 1", 7),
        ("Curriculum.fn = 'tests.support.hard_envs:growing'", 12),
        ("Curriculum.levels = [{'size': 7}]\nEvaluation.env_kwargs = {'size': 9}", 9),
    ],
    ids=["levels", "a_function", "the_evaluation_has_its_own"],
)
def test_scores_and_play_are_on_the_last_level(tmp_path, binding, size):
    bench = Bench(tmp_path, "tests.support.hard_envs:Sized", binding)
    with bench.scorer() as scorer:
        assert scorer.score(bench.snapshot(1, 1.0, 0.0)).means["episode_length"] == size
    assert bench.played()["gauges"]["episode_length"]["mean"] == size
