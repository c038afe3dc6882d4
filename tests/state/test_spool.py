import os
import resource
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from fastproxy.errors import OperatorError
from fastproxy.state import spool
from fastproxy.state.frames import FORMAT, HEAD, HEADER, MARK
from fastproxy.state.row import Row, encode
from fastproxy.state.spool import SpoolWriter, read_segment, segments

ROWS = [
    Row(f"req_{n}", 1e9 + n, 730_737, 1, "/completions", "ann", None, None, 200, "allowed", None, 1)
    for n in range(5)
]
PACKED = list(map(encode, ROWS))
WHOLE = HEADER + b"".join(
    HEAD.pack(MARK, len(packed), number, xxh3_64_intdigest(packed, number)) + packed
    for number, packed in enumerate(PACKED)
)
ROW_BYTES = HEAD.size + len(PACKED[0])
FORMAT_1 = encode({"format": 1}) + b"".join(PACKED)


def read_and_count(path, max_bytes=4096, position=0):
    rows, damaged = [], 0
    while True:
        read = read_segment(path, position, max_bytes)
        rows, position, damaged = rows + read.rows, read.position, damaged + read.damaged
        if not read.has_more:
            assert read.is_last
            return rows, damaged


def read_all(path, max_bytes=4096):
    return read_and_count(path, max_bytes)[0]


def flipped(content, at, bits):
    return content[:at] + bytes([content[at] ^ bits]) + content[at + 1 :]


def test_a_file_is_finished_only_once_its_writer_lets_go(tmp_path):
    writer = SpoolWriter(tmp_path)
    assert writer.append_all([ROWS[0]])
    (path,) = segments(tmp_path)
    first = read_segment(path, 0, 4096)
    assert (first.rows, first.is_last) == (ROWS[:1], False)

    assert writer.append_all([ROWS[1]])
    writer.close()
    second = read_segment(path, first.position, 4096)
    assert (second.rows, second.is_last) == (ROWS[1:2], True)


def test_a_full_file_is_followed_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 2 * ROW_BYTES)
    writer = SpoolWriter(tmp_path)
    assert all(writer.append_all([row]) for row in ROWS)
    writer.close()
    assert list(map(read_all, segments(tmp_path))) == [ROWS[:2], ROWS[2:4], ROWS[4:]]


def test_reads_of_any_size_give_each_row_once(tmp_path, caplog):
    (path := tmp_path / "1.rows").write_bytes(WHOLE)
    for max_bytes in range(ROW_BYTES, len(WHOLE) + 2):
        assert read_all(path, max_bytes) == ROWS
    assert not caplog.records


def test_a_torn_tail_costs_only_its_own_row_and_is_reported(tmp_path, caplog):
    path = tmp_path / "1.rows"
    for size in range(len(HEADER), len(WHOLE)):
        caplog.clear()
        path.write_bytes(WHOLE[:size])
        whole_rows, torn_bytes = divmod(size - len(HEADER), ROW_BYTES)
        assert read_all(path) == ROWS[:whole_rows]
        assert ("is damaged" in caplog.text) == bool(torn_bytes)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, len(WHOLE)),
    st.binary(max_size=40) | st.sampled_from([bytes(99), b"\x91" * 3000]),
)
def test_noise_after_a_power_cut_spares_the_rows_before_it(tmp_path, size, noise):
    size = 0 if size < len(HEADER) else size
    (path := tmp_path / "1.rows").write_bytes(WHOLE[:size] + noise)
    whole_rows = max(size - len(HEADER), 0) // ROW_BYTES
    rows = read_all(path)
    assert rows[:whole_rows] == ROWS[:whole_rows]
    assert len(rows) <= whole_rows + 1


@pytest.mark.parametrize("max_bytes", [ROW_BYTES + 1, 4096])
def test_one_bad_byte_costs_at_most_its_row_which_is_counted(tmp_path, max_bytes):
    path = tmp_path / "1.rows"
    for at in range(len(WHOLE)):
        hit, within = divmod(at - len(HEADER), ROW_BYTES)
        is_harmless = at < len(HEADER) or within < len(MARK)
        expected = (ROWS, 0) if is_harmless else (ROWS[:hit] + ROWS[hit + 1 :], 1)
        for bits in (1, 3, 0x1D, 0x80, 0xFF):
            path.write_bytes(flipped(WHOLE, at, bits))
            assert read_and_count(path, max_bytes) == expected, (at, bits)


@pytest.mark.parametrize("start", [0, len(HEADER) + 5])
def test_the_rows_of_a_zeroed_stretch_are_counted(tmp_path, start):
    end = len(HEADER) + 2 * ROW_BYTES + 10
    (path := tmp_path / "1.rows").write_bytes(WHOLE[:start] + bytes(end - start) + WHOLE[end:])
    assert read_and_count(path, ROW_BYTES) == (ROWS[3:], 3)


def test_format_1_is_read_and_goes_on_after_damage(tmp_path):
    (path := tmp_path / "1.rows").write_bytes(FORMAT_1)
    assert read_and_count(path) == read_and_count(path, len(PACKED[0]) + 1) == (ROWS, 0)

    second = len(HEADER) + len(PACKED[0])
    exponent_of_its_time = second + PACKED[1].index(b"\xcb") + 1
    for at in (second, second + 3, exponent_of_its_time):
        path.write_bytes(flipped(FORMAT_1, at, 0x3F))
        assert read_and_count(path) == (ROWS[:1] + ROWS[2:], 1)
    path.write_bytes(flipped(FORMAT_1, 0, 0xFF))
    assert read_and_count(path) == (ROWS, 0)


@pytest.mark.parametrize(
    "remove",
    [os.unlink, lambda path: shutil.rmtree(path.parent), lambda path: path.rename(f"{path}.old")],
)
def test_a_removed_file_is_written_again_with_all_its_rows(tmp_path, remove):
    writer = SpoolWriter(tmp_path / "spool")
    assert all(writer.append_all([row]) for row in ROWS[:2])
    (path,) = segments(tmp_path / "spool")
    remove(path)
    assert writer.append_all([ROWS[2]])
    writer.keep_in_place()
    assert not read_segment(path, 0, 4096).is_last
    assert all(writer.append_all([row]) for row in ROWS[3:])
    writer.close()
    assert path.read_bytes() == WHOLE


def test_a_newer_format_is_refused(tmp_path):
    (path := tmp_path / "1.rows").write_bytes(encode({"format": FORMAT + 1}) + encode(ROWS[0]))
    with pytest.raises(OperatorError, match="upgrade fastproxy"):
        read_segment(path, 0, 4096)


def test_a_spool_that_cannot_be_written_says_so_and_raises_nothing(tmp_path, caplog):
    (tmp_path / "spool").touch()
    writer = SpoolWriter(tmp_path / "spool")
    assert not any(writer.append_all([row]) for row in ROWS)
    assert "usage is not being recorded" in caplog.text


def test_rows_written_together_are_the_same_bytes_as_one_by_one(tmp_path):
    writer = SpoolWriter(tmp_path)
    assert (writer.append_all(ROWS[:2]), writer.append_all(ROWS[2:])) == (2, 3)
    assert segments(tmp_path)[0].read_bytes() == WHOLE


@pytest.mark.parametrize("room", [1, ROW_BYTES, 3 * ROW_BYTES - 1])
def test_a_disk_that_takes_part_of_a_batch_keeps_its_whole_rows(tmp_path, room):
    writer = SpoolWriter(tmp_path)
    writer.append_all(ROWS[:1])
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(HEADER) + ROW_BYTES + room, before[1]))
    try:
        written = writer.append_all(ROWS[1:])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert written == room // ROW_BYTES
    assert segments(tmp_path)[0].read_bytes() == WHOLE[: len(HEADER) + (1 + written) * ROW_BYTES]
