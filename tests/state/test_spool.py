import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastproxy.errors import OperatorError
from fastproxy.state import spool
from fastproxy.state.row import FORMAT, Row, encode
from fastproxy.state.spool import SpoolWriter, read_segment, segments

ROWS = [
    Row(f"req_{n}", 1e9 + n, 730_000, 1, "/completions", "ann", None, None, 200, "allowed", None, 1)
    for n in range(5)
]
HEADER = encode({"format": FORMAT})
WHOLE = HEADER + b"".join(map(encode, ROWS))
ROW_BYTES = len(encode(ROWS[0]))


def read_all(path, max_bytes=4096):
    rows, position = [], 0
    while True:
        read = read_segment(path, position, max_bytes)
        rows, position = rows + read.rows, read.position
        if not read.has_more:
            assert read.is_last
            return rows


def test_a_file_is_finished_only_once_its_writer_lets_go(tmp_path):
    writer = SpoolWriter(tmp_path)
    assert writer.append(ROWS[0])
    (path,) = segments(tmp_path)
    first = read_segment(path, 0, 4096)
    assert (first.rows, first.is_last) == (ROWS[:1], False)

    assert writer.append(ROWS[1])
    writer.close()
    second = read_segment(path, first.position, 4096)
    assert (second.rows, second.is_last) == (ROWS[1:2], True)


def test_a_full_file_is_followed_by_another(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "SEGMENT_BYTES", 2 * ROW_BYTES)
    writer = SpoolWriter(tmp_path)
    assert all(map(writer.append, ROWS))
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


def test_a_newer_format_is_refused(tmp_path):
    (path := tmp_path / "1.rows").write_bytes(encode({"format": FORMAT + 1}) + encode(ROWS[0]))
    with pytest.raises(OperatorError, match="upgrade fastproxy"):
        read_segment(path, 0, 4096)


def test_a_spool_that_cannot_be_written_says_so_and_raises_nothing(tmp_path, caplog):
    (tmp_path / "spool").touch()
    assert not any(map(SpoolWriter(tmp_path / "spool").append, ROWS))
    assert "usage is not being recorded" in caplog.text
