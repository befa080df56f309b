import contextlib
from pathlib import Path

import pytest

from tests.support import namespaces
from tests.support.cluster import SERVERS, SLEEPY_PPO, TIMEOUT_S, Cluster, ForkServer


@pytest.fixture(scope="session")
def fork_server():
    with ForkServer() as fork_server:
        yield fork_server


@pytest.fixture(scope="session")
def isolated_fork_server():
    if reason := namespaces.why_unavailable():
        pytest.skip(reason)
    with namespaces.Host() as host, ForkServer(host) as fork_server:
        yield fork_server


@pytest.fixture
def new_cluster(request, tmp_path):
    """Makes clusters with nothing started, and shows their logs if the test fails."""
    clusters = []
    with contextlib.ExitStack() as stack:

        def make(*bindings, base=SLEEPY_PPO, flags=(), isolated=False, servers=SERVERS):
            fork_server = request.getfixturevalue(
                "isolated_fork_server" if isolated else "fork_server"
            )
            cluster = Cluster(
                fork_server,
                tmp_path / str(len(clusters)),
                [*base, *bindings],
                *flags,
                servers=servers,
            )
            clusters.append(stack.enter_context(cluster))
            return cluster

        yield make
    for cluster in clusters:
        print(cluster.log_tails())


def pytest_collection_modifyitems(items):
    """Every wait here has a deadline of its own, which says more than pytest's would."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.timeout(3 * TIMEOUT_S))
