from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastproxy.state.accounts import DAY, MONTH, WINDOW_CELLS, Account, RateWindow

TRAFFIC = st.lists(st.tuples(st.sampled_from([0, 1, 2, 29, 59, 60, 61, 500]), st.integers(0, 9)))


def cells(count):
    return memoryview(array("q", [0] * count))


@given(st.integers(0, 10**6), TRAFFIC, st.integers(0, 20))
def test_a_window_counts_this_second_and_the_sixty_before(second, traffic, at_most):
    window, history = RateWindow(cells(WINDOW_CELLS)), []

    def count_at(moment):
        return sum(amount for then, amount in history if moment - then <= 60)

    for gap, amount in traffic:
        second += gap
        assert window.count(second) == count_at(second)
        window.add(second, amount)
        history.append((second, amount))
        wait = next(n for n in range(62) if count_at(second + n) <= at_most)
        assert window.seconds_until(at_most, second + 0.25) == max(wait - 0.25, 0)


def test_a_correction_counts_only_while_its_second_does():
    window = RateWindow(cells(WINDOW_CELLS))
    window.count(1000)
    window.add(1000, 50)
    window.count(1060)
    window.add(1000, -20)
    assert window.count(1060) == 30
    window.count(1061)
    window.add(1061, 5)
    window.add(1000, -20)
    assert window.count(1061) == 5


@given(st.lists(st.tuples(st.sampled_from([0, 0, 1, 40]), st.integers(0, 2), st.integers(0, 99))))
def test_spend_starts_afresh_each_day_and_month(spending):
    account, day = Account(cells(Account.width(3)), 3), 65
    account.restore(60, 60, 7)
    account.restore(day, 60, 5)
    history = [(60, 7), (day, 5)]
    for gap, worker, cost in spending:
        day += gap
        month = day // 30 * 30
        if gap:
            assert account.spent_in(DAY, day) == 0
        account.roll_over(day, month)
        account.spent[worker] += cost
        history.append((day, cost))
        for period, first in ((DAY, day), (MONTH, month)):
            assert account.spent_in(period, first) == sum(c for d, c in history if d >= first)


def test_a_clock_set_back_gives_no_money_back():
    account = Account(cells(Account.width(1)), 1)
    account.restore(31, 31, 5)
    account.roll_over(30, 1)
    assert (account.spent_in(DAY, 30), account.spent_in(MONTH, 1)) == (5, 5)


@pytest.mark.parametrize(
    ("days", "today", "this_month"),
    [
        ([64, 65, 75, 65], 3, 4),
        ([64, 65, 75, 65, 66], 1, 5),
        ([64, 65, 545, 65], 3, 4),
        ([64, 65, 545, 65, 90], 1, 1),
        ([64, 65, 75, 545, 546, 65], 5, 6),
        ([65, 75, 65, 75, 65, 75, 65], 7, 7),
        ([62, 545, 65], 2, 3),
        ([62, 545, 65, 66], 1, 4),
        ([95, 85], 2, 2),
        ([95, 85, 86], 1, 3),
        ([95, 85, 86, 90], 1, 3),
        ([64, 65, 55, 65], 3, 4),
        ([64, 65, 55, 65, 66], 1, 5),
        ([65, 64, 65], 3, 3),
        ([65, 66, 65, 66], 2, 4),
    ],
)
def test_a_corrected_clock_finds_its_spend_again(days, today, this_month):
    """One is spent on each day that the clock shows. A month has 30 days."""
    account = Account(cells(Account.width(1)), 1)
    for day in days:
        month = day // 30 * 30
        foreseen = account.spent_in(DAY, day), account.spent_in(MONTH, month)
        account.roll_over(day, month)
        assert foreseen == tuple(account.spent[0] - account.periods[p + 1] for p in (DAY, MONTH))
        account.spent[0] += 1
    assert (account.spent_in(DAY, day), account.spent_in(MONTH, month)) == (today, this_month)


def test_a_dead_workers_holds_go_and_its_spend_stays():
    account = Account(cells(Account.width(2)), 2)
    for worker in (0, 1):
        account.spent[worker], account.committed[worker], account.open_requests[worker] = 3, 10, 1
    account.clear_worker(0)
    assert (list(account.committed), list(account.open_requests)) == ([3, 10], [0, 1])
    assert account.spent_in(DAY, 0) == 6
