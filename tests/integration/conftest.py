import pytest

from tests.support.commands import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
