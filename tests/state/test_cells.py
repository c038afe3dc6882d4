from time import monotonic

import pytest

from fastproxy.state.board import Board


@pytest.fixture
def board(tmp_path):
    return Board.create(tmp_path / "board", 2)


def eject(cells, now):
    return [cells.note_failure(now) for _ in range(5)][-1]


def test_ejections_double_up_to_five_minutes_and_are_forgotten_after_good_service(board):
    cells, now, lengths = board.engine("a", 1).server, 1000.0, []
    for _ in range(8):
        lengths.append(eject(cells, now))
        assert eject(cells, now + 1) == 0, "failures during an ejection do not lengthen it"
        now += lengths[-1]
    assert lengths == [5, 10, 20, 40, 80, 160, 300, 300]
    assert eject(cells, now + 301) == 5


def test_an_answer_breaks_a_run_of_failures(board):
    cells = board.engine("a", 1).server
    for _ in range(3):
        assert [cells.note_failure(1000.0) for _ in range(4)] == [0] * 4
        cells.note_answer()


def test_load_is_own_count_plus_the_excess_while_the_reading_is_fresh(board):
    cells = board.engine("a", 1).server
    cells.inflight[0], cells.inflight[1] = 1, 2
    cells.note_reading(running=4, waiting=6, own=3, now=monotonic(), fresh_for=3600)
    assert cells.load() == 10
    board.clear_worker(1)
    assert cells.load() == 8
    cells.note_reading(running=4, waiting=6, own=3, now=monotonic() - 7, fresh_for=6)
    assert cells.load() == 1
