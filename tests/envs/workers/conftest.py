import contextlib

import pytest

from distributed.envs.workers.launch import open_workers


@pytest.fixture
def workers():
    """`open_workers`, with every batch closed when the test ends."""
    with contextlib.ExitStack() as cleanup:

        def open_and_track(settings, count=1, **options):
            batches = open_workers(settings, count, **options)
            for batch in batches:
                cleanup.callback(batch.close)
            return batches

        yield open_and_track
