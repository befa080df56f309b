"""Memory, composite actions, masks, workers and whole episodes learn together, and export."""

import contextlib
import json
import runpy

import numpy as np
import onnxruntime
import pytest

from distributed.algorithms.in_process import Collector
from distributed.collection.exported import load_exported
from distributed.config.errors import SettingsError
from distributed.envs.batches.local import LocalBatch
from distributed.envs.opening import open_batches
from distributed.policy.export.exporter import Exporter
from distributed.storage.directory import RunDirectory
from tests.support.commands import ROOT
from tests.support.episodic_envs import LateReward, Recall
from tests.support.in_process import make_agent, make_builder, observations, trained, weights_of

ENVS = "tests.support.episodic_envs"
GRU = "Policy:\n memory = 'gru'\n memory_size = 24\nPPO.sequence_length = 8"
LSTM = GRU.replace("gru", "lstm")
INPUTS = "Policy.memory_inputs = ['action', 'reward']"
WHOLE = "Collection.whole_episodes = True\nPPO.gamma = 1"
OWN_ENCODER = "Policy.encoder = 'tests.support.models:stock_encoder'"
WORKERS = "Env.workers = 3"
ABOUT = {"env_steps": 0}
# Settings, and the arguments of `Recall`.
CASES = {
    "composite, masks, correlated noise": (
        ["Collection.noise_correlation = 0.3"],
        {"delay": 0, "composite": True, "mask": True},
    ),
    "gru, inputs, composite, masks, workers": (
        [GRU, INPUTS, WORKERS],
        {"composite": True, "mask": True},
    ),
    "lstm, whole episodes, a user's encoder for each network, composite": (
        [LSTM, WHOLE, OWN_ENCODER, "Policy.share_features_extractor = False"],
        {"composite": True},
    ),
    "gru, images, masks, task baseline, workers": (
        [GRU, WHOLE, WORKERS, "PPO:\n baseline = 'task_mean'\n learning_rate = 0.002"],
        {"image": True, "mask": True},
    ),
}


def greedy_return(policy, env, episodes=30):
    total = 0.0
    for seed in range(episodes):
        policy.reset()
        (seen, info), reward, ended = env.reset(seed=seed), None, False
        while not ended:
            seen, reward, ended, _, info = env.step(policy(seen, info.get("action_mask"), reward))
            total += reward
    return total / episodes


def greedy_policy(builder, agent):
    return Exporter(builder.make_actor(), builder.config).policy(weights_of(agent), greedy=True)


@pytest.fixture(scope="module", params=CASES)
def run(request, tmp_path_factory):
    bindings, kwargs = CASES[request.param]
    schedule = "PPO.learning_rate_schedule = 'linear'"
    builder = make_builder("ppo", schedule, *bindings, env=f"{ENVS}:Recall", **kwargs)
    with contextlib.ExitStack() as stack:
        batches = open_batches(builder.config.env, builder.config.envs_per_collector)
        agent = trained(
            builder, 80, batches=[stack.enter_context(contextlib.closing(b)) for b in batches]
        )
    directory, exporter = (
        RunDirectory(tmp_path_factory.mktemp("run")),
        Exporter(builder.make_actor(), builder.config),
    )
    exporter.export(directory.policy, weights_of(agent), ABOUT, observations(builder), agent.actor)
    return builder, directory, exporter


def test_the_loaded_policy_has_learnt_the_task(run):
    builder, directory, _ = run
    policy = load_exported(directory, "final", greedy=True)
    assert greedy_return(policy, Recall(**builder.config.env.kwargs)) > 0.9


def test_the_onnx_graph_has_the_documented_names(run):
    builder, directory, _ = run
    session = onnxruntime.InferenceSession(directory.policy / "policy.onnx")
    inputs, outputs = {field.name for field in builder.spec.inputs}, {"action"}
    if builder.config.env.kwargs.get("composite"):
        outputs = {"action/aim", "action/the tool/0", "action/the tool/1"}
    if builder.config.policy.memory:
        inputs, outputs = inputs | {"_state"}, outputs | {"_next_state"}
    assert {each.name for each in session.get_inputs()} == inputs
    assert {each.name for each in session.get_outputs()} == outputs


def test_the_onnx_example_prints_every_output(run, capsys):
    builder, directory, _ = run
    seen = {name: leaf[0].tolist() for name, leaf in observations(builder).items()}
    seen.pop("_last_reward", None)
    main = runpy.run_path(str(ROOT / "examples/onnx_inference.py"))["main"]
    main(str(directory.policy / "policy.onnx"), json.dumps(seen))
    output = capsys.readouterr().out
    assert ("Action/aim: " if builder.spec.action.parts else "Action: ") in output
    assert ("_next_state: " in output) == bool(builder.config.policy.memory)


def test_tflite_agrees_over_a_sequence(run):
    builder, directory, exporter = run
    files = exporter.checked_tflite(
        exporter.weights_of(directory.policy), {}, observations(builder)
    )
    assert json.loads(files["policy.json"])["state_size"] == exporter.actor.state_size


@pytest.mark.parametrize("memory", ["lstm", None])
def test_a_cue_is_remembered_over_20_steps_only_with_memory(memory):
    builder = make_builder(
        "ppo",
        f"Policy:\n memory = {memory!r}\n memory_size = 32\n net_arch = []",
        "PPO:\n n_steps = 1024\n batch_size = 256\n learning_rate = 0.01\n gae_lambda = 1",
        env=f"{ENVS}:Recall",
        delay=20,
    )
    score = greedy_return(greedy_policy(builder, trained(builder, 50)), Recall(delay=20))
    assert score == (1 if memory else pytest.approx(1 / 3, abs=0.15))


def test_a_policy_that_takes_the_last_reward_asks_for_it():
    builder = make_builder("ppo", GRU, INPUTS)
    exporter = Exporter(builder.make_actor(), builder.config)
    policy = exporter.policy(exporter.actor.flat_weights().numpy(), greedy=True)
    states = []
    for reward in (0.0, 5.0):
        policy.reset()
        policy(np.ones(3))
        policy(np.ones(3), reward=reward)
        states.append(policy._state[0])
    assert not np.allclose(*states)
    with pytest.raises(SettingsError, match="takes the last reward"):
        policy(np.ones(3))


@pytest.mark.parametrize(("task_key", "is_learnt"), [("task", True), (None, False)])
def test_a_late_reward_with_unequal_offsets_needs_a_baseline_per_task(task_key, is_learnt):
    bindings = WHOLE, "PPO.baseline = 'task_mean'", f"Env.task_key = {task_key!r}"
    builder = make_builder("ppo", *bindings, env=f"{ENVS}:LateReward")
    distribution, _ = trained(builder, 20).actor({"observation": np.eye(3, dtype=np.float32)})
    right = np.exp(distribution.log_prob(np.int32([[0], [1], [2]]))).mean()
    assert right > 0.9 if is_learnt else right < 0.7


@pytest.mark.parametrize("advantage", [0.3, -1.7])
def test_an_update_with_one_advantage_follows_its_sign(advantage):
    """That is what one episode gives, if it is longer than `PPO.n_steps`."""
    builder = make_builder("ppo", WHOLE, "PPO.baseline = 'task_mean'", env=f"{ENVS}:LateReward")
    agent = make_agent(builder)
    rollout = Collector(builder).experience(weights_of(agent))
    ones = np.ones_like(rollout.extras["discounted_return"])
    extras = rollout.extras | {"discounted_return": advantage * ones, "baseline": 0 * ones}
    _, metrics = agent.update(rollout._replace(extras=extras), 0)
    assert metrics["loss/policy"] == pytest.approx(-np.sign(advantage), abs=0.05)


def test_sac_explores_with_correlated_noise_from_its_warm_up_on():
    settings = "Collection.noise_correlation = 0.97"
    builder = make_builder("sac", settings, env="gymnasium:make", id="MountainCarContinuous-v0")
    actions = Collector(builder).collected(weights_of(make_agent(builder))).unroll.choice
    assert np.corrcoef(actions[:-1].ravel(), actions[1:].ravel())[0, 1] > 0.9


def test_the_task_means_are_saved_and_go_on():
    bindings = WHOLE, "PPO.baseline = 'task_mean'", "Env.task_key = 'task'"
    builder = make_builder("ppo", *bindings, env=f"{ENVS}:LateReward")
    weights = builder.make_actor().flat_weights().numpy()
    first, resumed = Collector(builder), Collector(builder)
    first.experience(weights)
    saved = json.loads(json.dumps(first.assembler.save()))
    for task, (mean, _) in saved["task_means"].items():
        assert 0 < mean - LateReward.OFFSETS[task] < 1
    saved["task_means"]["small"][0] = 77.0
    resumed.assembler = builder.make_assembler(saved)
    rollout = resumed.experience(weights)
    is_small = rollout.valid & (abs(rollout.extras["discounted_return"]) <= 1)
    assert set(rollout.extras["baseline"][is_small]) == {77}


def test_only_the_critic_trains_during_its_warm_up():
    builder = make_builder("ppo", "Run.total_timesteps = 1280", "PPO.critic_warm_up = 640", GRU)
    agent, collector = make_agent(builder), Collector(builder)
    start, critic = weights_of(agent), agent.networks["critic"].get_weights()
    weights, _ = agent.update(collector.experience(start), 0.4)
    np.testing.assert_array_equal(weights, start)
    assert not any(map(np.array_equal, critic, agent.networks["critic"].get_weights()))
    weights, _ = agent.update(collector.experience(start), 0.5)
    assert (weights != start).mean() > 0.9


@pytest.mark.parametrize(
    "action", ["discrete", "multi_discrete", "multi_binary", "box", "composite"]
)
def test_a_heads_choice_follows_from_its_action(action):
    kwargs = (
        {"env": f"{ENVS}:Recall", "composite": True}
        if action == "composite"
        else {"action": action}
    )
    builder = make_builder("ppo", "Policy.log_std_init = -3", **kwargs)
    actor, seen = builder.make_actor(), LocalBatch(builder.config.env, 9).reset(range(9))
    taken, choice, _ = actor.act(seen, actor.noise.draw(np.random.default_rng(0), 9))
    np.testing.assert_allclose(actor.head.to_choice(taken.numpy()), choice, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "binding", "kwargs", "message"),
    [
        ("sac", "", {"env": f"{ENVS}:Recall", "composite": True}, "all Boxes with finite bounds"),
        ("ppo", "Collection.noise_correlation = 0.5", {}, "needs continuous actions"),
        ("ppo", "PPO.baseline = 'task_mean'", {}, "needs Collection.whole_episodes"),
        ("ppo", f"Collection.rewrite_rewards = '{ENVS}:total_only'", {}, "needs Collection.whole"),
        ("ppo", "Run.total_timesteps = 256\nPPO.critic_warm_up = 129", {}, "no whole update"),
        ("sac", "SAC:\n learning_starts = 500\n critic_warm_up = 500", {}, "is over by"),
        ("ppo", INPUTS, {}, "needs Policy.memory"),
        ("ppo", "Policy.memory = 'model'", {}, "needs a Policy.model"),
    ],
)
def test_what_cannot_work_together_is_refused(algorithm, binding, kwargs, message):
    with pytest.raises(SettingsError, match=message):
        make_builder(algorithm, binding, **kwargs)
