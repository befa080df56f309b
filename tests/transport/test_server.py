"""A server that cannot shut other hosts out does not serve unasked."""

from unittest import mock

import pytest

from distributed.config.errors import SettingsError
from distributed.transport import server


def test_a_port_that_cannot_be_confined_is_refused_unless_that_is_allowed(monkeypatch):
    old_kernel = mock.Mock(side_effect=PermissionError("Operation not permitted"))
    monkeypatch.setattr(server, "confine_to_loopback", old_kernel)
    with pytest.raises(SettingsError, match=r"cannot be kept to this host.*OPEN_PORTS=1"):
        server.Server([], 0, listen_to_all=False)
    monkeypatch.setenv("ROLLCAST_ALLOW_OPEN_PORTS", "1")
    server.Server([], 0, listen_to_all=False).stop()
