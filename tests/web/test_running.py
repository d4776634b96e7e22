import socket

import pytest
from starlette.applications import Starlette

from runtime import InputError
from runtime.web.running import run


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match=r"in use.*another --port"):
        run(Starlette(), "127.0.0.1", taken.getsockname()[1])
