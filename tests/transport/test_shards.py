"""Capacity, warm-up, the update ratio and priorities hold over all shards together."""

import collections
import contextlib
import itertools
import random

import pytest

from distributed.config.errors import DeadlineError, SettingsError
from distributed.process.threads import start_thread
from distributed.transport.addresses import Address
from distributed.transport.shards import Resampler, connect_replay
from distributed.transport.tables import UNROLLS, Limiter, Sample, Table, replay_tables
from tests.support.cluster import TIMEOUT_S, wait_for
from tests.support.table_servers import table_servers

FREE = Limiter(1, 1, 1e9, 1e9)


@pytest.fixture(scope="module")
def serve():
    with table_servers() as serve:
        yield serve


@contextlib.contextmanager
def connected(ports, table):
    addresses = [Address("127.0.0.1", port, "--at") for port in ports]
    with contextlib.closing(connect_replay("test", addresses, TIMEOUT_S, 0.05)) as replay:
        replay.wait_until_answering()
        replay.require([table])
        yield replay


def sharded(serve, table, count=2):
    return connected([serve(replay_tables([table], count, 0)) for _ in range(count)], table)


def put(writer, *items):
    for item in items:
        writer.put(*item)
    wait_for("the items to arrive", lambda: writer.flush(0.1))


def numbered(table, numbers):
    return [(table, b"%d" % number) for number in numbers]


def test_one_writer_fills_every_shard_and_they_keep_the_newest_items_of_the_whole(serve):
    with sharded(serve, Table("t", "uniform", 12, FREE), count=3) as replay:
        put(replay.writer(), *numbered("t", range(30)), *numbered(UNROLLS, range(5)))
        sampled = set(map(int, itertools.islice(replay.samples("t", in_flight=16), 600)))
        assert sampled == set(range(18, 30))
        wait_for("the sizes", lambda: (replay.sizes["t"], replay.sizes[UNROLLS]) == (12, 5))
        assert sorted(shard.sizes[UNROLLS] for shard in replay.shards) == [0, 0, 5]


def test_the_shards_allow_the_samples_that_one_table_would_and_none_before_its_warm_up(serve):
    table, sampled = Table("t", "uniform", 100, Limiter(4, 5, 6, 8)), []
    with sharded(serve, table) as replay:
        start_thread("sample", lambda: sampled.extend(replay.samples_with_keys("t")))
        writer = replay.writer()
        for item in numbered("t", range(40)):
            put(writer, item)
        wait_for("every sample", lambda: len(sampled) >= 4 * (40 - 5) + 6)
        assert len(sampled) == 4 * (40 - 5) + 6
        assert min(sample.table_size for sample in sampled) >= 5


def test_priorities_count_against_those_of_all_shards(serve):
    with sharded(serve, Table("t", "prioritized", 4, FREE)) as replay:
        put(replay.writer(), *numbered("t", range(4)))
        samples = replay.samples_with_keys("t", in_flight=16)
        keys = {}
        while len(keys) < 4:
            keys |= {(sample := next(samples)).content: sample.key}
        replay.update_priorities("t", {keys[b"0"]: 17.0})
        next(s for s in samples if s.priority == 17 and s.probability == pytest.approx(0.85))
        # Each shard by itself would give it at most half of the samples.
        drawn = [sample.content for sample in itertools.islice(samples, 8000)]
        assert drawn[4000:].count(b"0") / 4000 == pytest.approx(0.85, abs=0.1)


def test_what_a_lost_shard_has_not_confirmed_goes_to_another_with_its_tag(serve):
    table = Table("t", "uniform", 100, FREE)
    tables = replay_tables([table], 2, 0)
    with contextlib.ExitStack() as doomed:
        ports = [serve(tables), doomed.enter_context(table_servers())(tables)]
        with connected(ports, table) as replay:
            replay.tag_items([table], "abcd")
            doomed.close()
            put(replay.writer(), *numbered("t", range(6)))
            assert set(map(int, itertools.islice(replay.samples("t"), 300))) == set(range(6))
            replay.shards[1].silent_s = 2 * TIMEOUT_S
            replay.check()
            with pytest.raises(DeadlineError):
                replay.shards[1].check()


def test_shards_that_differ_or_are_one_server_are_refused(serve):
    table = Table("t", "uniform", 100, FREE)
    port, other = (
        serve(replay_tables([t], 2, 0)) for t in (table, Table("t", "uniform", 80, FREE))
    )
    match = f"room for 50 items.*127.0.0.1:{other} has room for 40"
    with pytest.raises(SettingsError, match=match), connected([port, other], table):
        pass
    twice = Address.parse_list(f"127.0.0.1:{port},localhost:{port}", "--at")
    with (
        contextlib.closing(connect_replay("test", twice, TIMEOUT_S)) as replay,
        pytest.raises(SettingsError, match="are one server"),
    ):
        replay.wait_until_answering()


@pytest.mark.parametrize(
    ("text", "message"),
    [("a:1,", "comma too many"), ("a:1, a:1", "a:1 twice"), ("a:1,b", "lacks a host or a valid")],
)
def test_a_bad_list_of_shards_is_refused(text, message):
    with pytest.raises(SettingsError, match=message):
        Address.parse_list(text, "--at")


def resampled(table, priorities, turns):
    """Feeds a resampler from shards with these items, which give samples in these turns."""
    resampler, chance = Resampler(table, len(priorities)), random.Random(0)
    for index in turns:
        weights = [priority**table.priority_exponent for priority in priorities[index]]
        (item,) = chance.choices(range(len(weights)), weights)
        probability, priority = weights[item] / sum(weights), priorities[index][item]
        sample = Sample(b"", (index, item), probability, len(weights), priority)
        yield from resampler.exchange(index, sample)


@pytest.mark.parametrize("burst", [1, 256])
@pytest.mark.parametrize(
    ("kind", "priorities"),
    [("uniform", [[1] * 9, [1], [1] * 2]), ("prioritized", [[1, 400], [4, 1], [9]])],
)
def test_resampling_gives_the_distribution_of_one_table(kind, priorities, burst):
    table = Table("t", kind, 100, FREE, 0.5)
    turns = [turn // burst % 3 for turn in range(30_000)]
    samples = list(resampled(table, priorities, turns))
    weights = {(s, i): p**0.5 for s, shard in enumerate(priorities) for i, p in enumerate(shard)}
    wanted = {key: weight / sum(weights.values()) for key, weight in weights.items()}
    counts = collections.Counter(sample.key for sample in samples)
    assert len(samples) == len(turns)
    assert {key: n / len(turns) for key, n in counts.items()} == pytest.approx(wanted, abs=0.02)
    assert {s.key: s.probability for s in samples[-2000:]} == pytest.approx(wanted)
    assert samples[-1].table_size == len(weights)


def test_the_samples_of_a_lost_shard_are_not_repeated_for_good():
    samples = list(resampled(Table("t", "uniform", 100, FREE), [[1], [1]], [0, 1] * 50 + [0] * 500))
    assert {(s.key, s.probability, s.table_size) for s in samples[-200:]} == {((0, 0), 1, 1)}


def test_samples_wait_for_the_warm_up_of_the_whole_unless_a_shard_is_full():
    limiter, shards = Limiter(1, 5, 1, 2), [[1] * 3, [1] * 3]
    assert list(resampled(Table("t", "uniform", 100, limiter), shards, [0, 0])) == []
    assert len(list(resampled(Table("t", "uniform", 100, limiter), shards, [0, 0, 1]))) == 3
    assert len(list(resampled(Table("t", "uniform", 6, limiter), shards, [0, 0]))) == 2
