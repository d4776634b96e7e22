import asyncio

import pytest
from starlette.exceptions import HTTPException

from runtime.serving.admission import Admission
from runtime.serving.limits import Limits


def test_a_body_that_stalls_loses_its_place_in_the_queue():
    async def read_body(scope, receive, send):
        await receive()

    async def stall():
        await asyncio.Event().wait()

    admission = Admission(read_body, Limits(max_queue=1, max_transfer_seconds=0.01))
    for _ in range(2):
        with pytest.raises(HTTPException, match="408"):
            asyncio.run(admission({"type": "http", "method": "POST", "headers": []}, stall, None))
