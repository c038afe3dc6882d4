import multiprocessing
import os
import signal
import threading

import pytest

from fastproxy.state.board import Board

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def board(tmp_path):
    return Board.create(tmp_path / "board", 1)


@pytest.mark.parametrize("kind", [FORK.Process, threading.Thread])
def test_no_increment_is_lost(board, kind):
    def count():
        for _ in range(2000):
            with board.lock:
                before = board.open_requests[0]
                os.sched_yield()
                board.open_requests[0] = before + 1

    counters = [kind(target=count) for _ in range(3)]
    for counter in counters:
        counter.start()
    for counter in counters:
        counter.join()
    assert board.open_requests[0] == 6000


def test_a_killed_holder_leaves_it_usable_for_good(board):
    def die_holding():
        with board.lock:
            board.open_requests[0] += 1
            os.kill(os.getpid(), signal.SIGKILL)

    for _ in range(3):
        holder = FORK.Process(target=die_holding)
        holder.start()
        holder.join()
        assert holder.exitcode == -signal.SIGKILL
    with board.lock:
        assert board.open_requests[0] == 3
