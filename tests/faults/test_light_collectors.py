"""Collectors act with the learner's graph, and need no TensorFlow unless there is none."""

import json
import os
import signal
from pathlib import Path

import pytest

from distributed.coordination.messages import RunState
from distributed.transport.addresses import Address
from distributed.transport.connection import Connection
from distributed.transport.items import pack, unpack
from tests.support.cluster import SLEEPY_PPO, SLEEPY_SAC, TIMEOUT_S
from tests.support.commands import Desk

SLEEPY_DQN = [
    each.replace("SAC", "DQN").replace("'sac'", "'dqn'")
    for each in SLEEPY_SAC
    if "horizon" not in each
]
SLEEPY_DQN += ["Env.kwargs = {}", "DQN.learning_starts = 64"]
CUE = "Env.id = 'tests.support.known_answers:Cue'"
NIM = "Env.id = 'tests.support.games:Nim'"
DUET = "Env.id = 'tests.support.games:Duet'"
UNCONVERTIBLE = "Policy.encoder = 'tests.support.encoders:Unconvertible'"
OWN_ENCODER = (
    "import tests.support.encoders",
    "import tests.support.configurables",
    "Policy.encoder = @Tunable",
    "Tunable.gain = 2.0",
    "Env.wrappers = ['tests.support.configurables:with_late_tip']",
    "tip.amount = 3",
)
RUNS = {
    "sac_with_memory": (SLEEPY_SAC, "Policy.memory = 'gru'", "SAC.block_length = 8"),
    "dqn_on_images": (SLEEPY_DQN, CUE, "Env.kwargs = {'observation': 'image_chw'}"),
    "own_encoder": (SLEEPY_PPO, *OWN_ENCODER),
    "own_model": (SLEEPY_PPO, "Policy.model = @tests.support.models.Plain"),
    "self_play": (SLEEPY_PPO, NIM, "SelfPlay.enabled = True"),
    "several_policies": (SLEEPY_PPO, DUET, "singer/Policy.model = @tests.support.models.Plain"),
}


def has_tensorflow(process):
    return "tensorflow" in Path(f"/proc/{process.pid}/maps").read_text()


@pytest.fixture
def light():
    """The command of rollcast-collector, under Python 3.13 and NumPy 2."""
    folder = os.environ.get("ROLLCAST_TEST_COLLECTOR") or pytest.skip("Run scripts/test.")
    return Path(folder, "rollcast")


@pytest.mark.parametrize("name", RUNS)
def test_a_collector_imports_no_tensorflow(new_cluster, name):
    base, *bindings = RUNS[name]
    cluster = new_cluster(*bindings, base=base)
    cluster.start_all(collectors=1)
    cluster.train_on()
    assert not has_tensorflow(cluster["collector-0"])
    assert has_tensorflow(cluster["learner"])


def test_the_light_distribution_trains_a_policy_with_memory_and_shows_and_plays_it(
    new_cluster, light, tmp_path
):
    flags = ["--gin_files=cartpole_memory_ppo.gin", "--total_timesteps=30000", "--eval_episodes=5"]
    flags += ["--eval_freq=0", "--gin_bindings=Evaluation.video = False"]
    cluster, desk = new_cluster(base=(), flags=flags), Desk(tmp_path)
    cluster.start_all(collectors=0)
    desk.execute(light, "collector", *flags, *cluster.address_flags())
    assert cluster["learner"].wait() == 0
    run = cluster.directory.root
    status = json.loads(desk.execute(light, "status", f"--root_dir={run}", "--json"))
    assert status["eval_return"] > 30  # Random play scores about 22.
    desk.execute(light, "play", f"--root_dir={run}", "--episodes=2", "--record=steps.npz")
    assert json.loads((run / "play.json").read_text())["episodes"] == 2
    assert "Steps to" in desk.execute(light, "compare", run)
    program = f"import distributed; print(distributed.load_policy({str(run)!r})([0, 0]))"
    assert desk.execute(light.with_name("python"), "-c", program) in ("0\n", "1\n")
    assert "this is rollcast-collector" in desk.execute(light, "learner", status=2)


def test_a_network_that_does_not_convert_needs_tensorflow_and_a_light_collector_is_told(
    new_cluster, light, tmp_path
):
    cluster, desk = new_cluster(UNCONVERTIBLE), Desk(tmp_path)
    cluster.start_all(collectors=1)
    cluster.train_on()
    assert has_tensorflow(cluster["collector-0"])
    flags = [f"--gin_bindings={each}" for each in (*SLEEPY_PPO, UNCONVERTIBLE)]
    refusal = desk.execute(light, "collector", *flags, *cluster.address_flags(), status=2)
    assert "its network does not convert to ONNX" in refusal
    cluster["learner"].wait_to_log("this collector has none")
    assert cluster.train_on()["gauges"]["collectors"] == 1

    stock = ["--algorithm=tf_agents", "--gin_bindings=TFAgents.agent = 'a:b'", "--env=CartPole-v1"]
    refusal = desk.execute(light, "collector", *stock, *cluster.address_flags(), status=2)
    assert "acts through TensorFlow" in refusal


def test_a_collector_takes_on_the_graph_of_the_next_learner(new_cluster):
    cluster = new_cluster(*OWN_ENCODER, flags=["--when_done=idle"])
    cluster.start_all(collectors=1)
    cluster.train_on()
    cluster["learner"].kill()
    cluster.start("learner", "--resume")
    cluster.train_on(updates=6)
    assert cluster["collector-0"].log.count("acts with the learner's network") == 1
    cluster["learner"].kill()
    cluster.start("learner", "--resume", "--gin_bindings=Tunable.gain = 0.5")
    cluster.train_on(updates=6)
    assert cluster["collector-0"].log.count("acts with the learner's network") == 2


def test_items_that_are_not_the_runs_are_refused_and_end_no_role(new_cluster):
    cluster = new_cluster("Evaluation.freq = 64", base=SLEEPY_SAC)
    cluster.start_all("evaluator", collectors=1)
    cluster.train_on()
    servers = [
        Connection("test", kind, Address("127.0.0.1", cluster.ports[f"{kind}_server"], ""), 60)
        for kind in ("variable", "replay")
    ]
    for server in servers:
        server.wait_until_answering()
    tag = bytes.fromhex(servers[0].reader("run", unpack).read(TIMEOUT_S).header["item_tag"])
    writers = [server.writer() for server in servers]
    junk = (b"junk", pack({"other": "fields"}), b"RC\x63\0\0\0\0\0")
    for server, writer in zip(servers, writers, strict=True):
        for table in (name for name in server.sizes if "/" not in name):
            for content in (*junk, b"no block" + tag):
                writer.put(table, content)
        assert writer.flush(TIMEOUT_S)
    cluster.train_on(updates=6)
    assert servers[0].reader("run", RunState.unpacked).read(TIMEOUT_S)
    cluster["learner"].send(signal.SIGSTOP)  # Or it would send its own graph again too soon.
    writers[0].put("graph", pack({"state_size": 0}))
    late = cluster.start("collector-late")
    late.wait_to_log("it is not the graph that the learner names")
    cluster["learner"].send(signal.SIGCONT)
    late.wait_to_log("acts with the learner's network")
    cluster["learner"].wait_to_log("the table 'blocks'")
    assert cluster.train_on(updates=6)["gauges"]["collectors"] == 2
    for server in servers:
        server.close()
    assert set(cluster.finish().values()) == {0}
