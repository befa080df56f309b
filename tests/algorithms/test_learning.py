"""Every kind of observation and action is learnt, and the exports act on what was learnt."""

import numpy as np
import onnxruntime
import pytest
from tf_agents.policies.py_tf_eager_policy import SavedModelPyTFEagerPolicy
from tf_agents.trajectories import time_step

from distributed.collection.exported import is_intact, load_exported
from distributed.config.errors import RollcastError, SettingsError
from distributed.envs.batches.local import LocalBatch
from distributed.policy.export.exporter import Exporter
from distributed.storage.directory import RunDirectory
from tests.support import known_answers
from tests.support.in_process import make_builder, observations, random_weights, trained, weights_of

# Algorithm, observation, action and mask. The environment raises at an illegal action.
CASES = [
    ("ppo", "box", "box", None),
    ("ppo", "box_int", "multi_binary", "info"),
    ("ppo", "box_matrix", "multi_discrete", None),
    ("ppo", "discrete", "discrete", "method"),
    ("ppo", "multi_discrete", "multi_binary", None),
    ("ppo", "multi_binary", "discrete", None),
    ("ppo", "image_hwc", "discrete", None),
    ("ppo", "image_chw", "box", None),
    ("ppo", "dict", "multi_discrete", "info"),
    ("ppo", "tuple", "discrete", None),
    ("sac", "box", "box", None),
    ("sac", "image_hwc", "box", None),
    ("sac", "dict", "box", None),
]
SETTINGS = {
    "ppo": "PPO:\n gamma = 0\n learning_rate_schedule = 'linear'",
    "sac": "SAC:\n gamma = 0\n temperature = 0.03\n learn_temperature = False\n"
    " learning_rate = 0.002\n critic_learning_rate = 0.003",
}
ENVS = 6


def test_the_cases_cover_every_kind():
    _, seen, done, _ = map(set, zip(*(case for case in CASES if case[0] == "ppo"), strict=True))
    assert (seen, done) == (set(known_answers.OBSERVATIONS), set(known_answers.ACTIONS))


@pytest.fixture(scope="module", params=CASES, ids=lambda case: "-".join(filter(None, case)))
def run(request, tmp_path_factory):
    algorithm, observation, action, mask = request.param
    builder = make_builder(
        algorithm, SETTINGS[algorithm], observation=observation, action=action, mask=mask
    )
    if algorithm == "ppo":
        agent = trained(builder, 50 if action == "box" else 20)
    else:
        agent = trained(builder, 100, until=lambda agent: greedy_reward(builder, agent) > 0.975)
    directory = RunDirectory(tmp_path_factory.mktemp("run"))
    facts, seen = {"env_steps": 7}, observations(builder)
    Exporter(builder.make_actor(), builder.config).export(
        directory.policy, weights_of(agent), facts, seen, live=agent.actor
    )
    return builder, directory


def mean_reward(builder, act, steps):
    envs, rewards = LocalBatch(builder.config.env, ENVS), []
    seen = envs.reset(range(100, 100 + ENVS))
    for _ in range(steps):
        envs.send(act(seen))
        seen, reward, *_ = envs.receive()
        rewards.append(reward.mean())
    return np.mean(rewards)


def greedy_reward(builder, agent):
    no_noise = np.zeros((ENVS, agent.actor.noise.size), np.float32)
    return mean_reward(builder, lambda seen: agent.actor.act(seen, no_noise).action, steps=3)


def assert_plays_well(builder, act):
    """The best reward is 1; a Box policy that ignores one leaf of its observation earns 0.92."""
    assert mean_reward(builder, act, steps=10) >= (0.95 if builder.spec.action.kind == "box" else 1)


def test_bare_onnx_runtime_plays_well(run):
    builder, directory = run
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(directory.policy / "policy.onnx")
    assert {each.name for each in session.get_inputs()} == {f.name for f in builder.spec.inputs}
    assert [each.name for each in session.get_outputs()] == ["action"]
    assert_plays_well(builder, lambda seen: session.run(["action"], seen)[0])


def test_tf_agents_own_loader_plays_well(run):
    builder, directory = run
    policy = SavedModelPyTFEagerPolicy(
        str(directory.policy / "saved_model"), load_specs_from_pbtxt=True, batch_time_steps=False
    )

    def act(seen):
        given = seen["observation"] if list(seen) == ["observation"] else seen
        return policy.action(time_step.restart(given, ENVS)).action

    assert_plays_well(builder, act)


def test_the_loaded_policy_takes_the_environments_own_observations(run):
    builder, directory = run
    env = known_answers.Cue(**builder.config.env.kwargs)
    for greedy in (True, False):
        policy = load_exported(directory, None, greedy=greedy, seed=0)
        seen, info, total = *env.reset(seed=0), 0
        for _ in range(20):
            mask = env.action_masks() if hasattr(env, "action_masks") else info.get("action_mask")
            seen, reward, _, _, info = env.step(policy(seen, mask))
            total += reward
        assert total > (19 if greedy else 16)
        assert policy.about["env_steps"] == 7


def exported(builder, folder):
    exporter = Exporter(builder.make_actor(), builder.config)
    exporter.export(folder, random_weights(exporter.actor, 0), {}, observations(builder))
    return exporter


def test_an_untrained_export_obeys_the_mask(tmp_path):
    builder, directory = make_builder(mask="info"), RunDirectory(tmp_path)
    exported(builder, directory.policy)
    for greedy in (True, False):
        policy = load_exported(directory, "final", greedy=greedy)
        assert [policy(np.ones(3), only) for only in np.eye(4)] == [-1, 0, 1, 2]


def test_an_export_that_disagrees_is_refused(tmp_path):
    builder = make_builder("ppo", "Policy.encoder = 'tests.support.encoders:Impure'", action="box")
    with pytest.raises(RollcastError, match="disagrees with the live policy"):
        exported(builder, tmp_path / "policy")
    assert not list(tmp_path.iterdir())


def test_a_network_that_does_not_convert_is_exported_as_a_saved_model_only(tmp_path):
    builder = make_builder("ppo", "Policy.encoder = 'tests.support.encoders:Unconvertible'")
    exporter, seen = exported(builder, tmp_path / "policy"), observations(builder)
    scored = exporter.policy(exporter.actor.flat_weights().numpy(), greedy=True)
    saved = SavedModelPyTFEagerPolicy(
        str(tmp_path / "policy/saved_model"), load_specs_from_pbtxt=True, batch_time_steps=False
    )
    step = saved.action(time_step.restart(seen["observation"], 12))
    np.testing.assert_array_equal(scored.act(seen), step.action)

    loaded = load_exported(RunDirectory(tmp_path), None, greedy=True)
    assert [loaded(each) for each in seen["observation"]] == list(step.action.numpy())
    sampling = load_exported(RunDirectory(tmp_path), None, greedy=False, seed=3)
    live = exporter.policy(exporter.actor.flat_weights().numpy(), greedy=False)
    live.seed(3)
    sampled = sampling.act(seen)
    np.testing.assert_array_equal(sampled, live.act(seen))
    assert (sampled != step.action.numpy()).any()

    assert is_intact(tmp_path / "policy")
    (tmp_path / "policy/saved_model/saved_model.pb").write_bytes(b"")
    assert not is_intact(tmp_path / "policy")
    with pytest.raises(SettingsError, match="saved_model is damaged"):
        load_exported(RunDirectory(tmp_path), None, greedy=True)
