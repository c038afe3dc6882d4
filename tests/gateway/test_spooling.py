import asyncio

import msgspec

from fastproxy.gateway.spooling import Spooler
from fastproxy.state.counters import ROWS_LOST, ROWS_SPOOLED
from fastproxy.state.row import Row
from fastproxy.state.spool import SpoolWriter, read_segment, segments

ROW = Row("req_1", 1e9, 730_737, 1, "/completions", "ann", None, None, 200, "allowed", None, 1)


def test_a_row_that_cannot_be_encoded_is_counted_and_takes_no_other_with_it(tmp_path):
    counts = memoryview(bytearray(8 * 1000)).cast("q")

    async def write():
        spooler = Spooler(SpoolWriter(tmp_path), counts)
        for row in (ROW, msgspec.structs.replace(ROW, prompt_tokens=2**70), ROW):
            spooler.add(row)
        spooler.write()

    asyncio.run(write())
    assert read_segment(segments(tmp_path)[0], 0, 4096).rows == [ROW, ROW]
    assert (counts[ROWS_SPOOLED], counts[ROWS_LOST]) == (2, 1)
