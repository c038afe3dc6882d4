"""The end users' table and their bill, against plain models of each."""

import mmap
import random
from collections import Counter
from contextlib import closing
from datetime import date

import pytest

from fastproxy.config.schema import EndUsers
from fastproxy.errors import Refusal
from fastproxy.services.budgets import end_users
from fastproxy.services.budgets.calendar import Calendar
from fastproxy.services.budgets.end_user_limits import EndUser
from fastproxy.state.accounts import Account
from fastproxy.state.end_users import DAILY, MONTHLY, NO_ROW, EndUserTable
from fastproxy.state.layout import Layout
from fastproxy.state.ledger import callers
from fastproxy.state.ledger.bill import Bill, Top
from fastproxy.state.ledger.database import transaction
from fastproxy.state.ledger.writer import LedgerWriter
from fastproxy.state.row import Row

DAY = date(2030, 1, 20).toordinal()


def small_table(size, most_active=4):
    EndUserTable(measure := Layout(None), 2, size, most_active)
    table = EndUserTable(Layout(mmap.mmap(-1, measure.size)), 2, size, most_active)
    table.scatter(0)
    return table


def periods_of(day):
    return day, callers.month_of(day)


@pytest.mark.parametrize("seed", range(5))
def test_a_full_table_forgets_no_spend_of_today_and_no_open_request(seed):
    chance, table, spent, day = random.Random(seed), small_table(16), Counter(), DAY
    open_row = table.claim(999, periods_of(day), 0)
    table.activity.open_requests[table.activity.cell(table.activate(open_row, 0), 1)] = 1
    refusals = 0
    for _ in range(3000):
        if chance.random() < 0.01:
            day, spent = day + 1, Counter()
        key, cost = chance.randrange(1, 60), chance.choice([0, 0, 7])
        row = table.claim(key, periods_of(day), 1)
        if row == NO_ROW:
            assert len(spent) == 15
            refusals += 1
        elif cost:
            table.add(row, cost, cost, day)
            spent[key] += cost
        assert {each: table.spent(table.find(each), DAILY, day) for each in spent} == spent
    assert refusals
    assert table.find(999) == open_row


@pytest.mark.parametrize("jump", [-400, -1, 1, 400])
def test_a_corrected_clock_leaves_an_end_users_spend_right(jump):
    table = small_table(16)
    for day, cost in ((DAY, 100), (DAY + jump, 10), (DAY, 1)):
        table.add(row := table.claim(5, periods_of(day), 0), cost, cost, day)
    assert table.spent(row, DAILY, DAY) == table.spent(row, MONTHLY, periods_of(DAY)[1]) == 111
    assert table.spent(row, DAILY, DAY + 1) == 0


def test_one_principal_leaves_room_for_the_others():
    table, written = small_table(16), EndUsers(budget={"daily_max_usd": 1})
    accounts = [Account(memoryview(bytearray(8 * Account.width(2))).cast("q"), 2) for _ in "ab"]
    one, other = (
        end_users.EndUserPolicy(name, written, account, table, Calendar("UTC"))
        for name, account in zip("ab", accounts, strict=True)
    )

    def spend(policy, name):
        user = EndUser(name, policy, 0, False)
        user.admit()
        user.release(5, 0, True)

    spend(one, "first")
    accounts[0].periods[-1] = end_users.MOST_OF_A_PRINCIPAL - 1
    spend(one, "last")
    with pytest.raises(Refusal, match="`a` has had 1,250,000 end users"):
        spend(one, "one too many")
    spend(one, "first")
    spend(other, "first")
    assert [policy.spent("first") for policy in (one, other)] == [(10, 10), (5, 5)]


def row_of(number, day, end_user, **fields):
    fields = {"principal": "app", "key_id": None, "project": None, "cost": 1} | fields
    time = (day - date(1970, 1, 1).toordinal()) * 86_400 + number / 1000
    about = {"status": 200, "result": "allowed", "error": None, "latency_ms": 1.0}
    return Row(f"r{number:08}", time, day, 1, "/chat", end_user=end_user, **about, **fields)


@pytest.fixture
def writer(tmp_path):
    writer = LedgerWriter(tmp_path / "ledger.sqlite", tmp_path / "spool")
    with closing(writer.connection):
        yield writer


def test_the_bill_by_any_columns_is_the_sum_of_its_rows(writer):
    chance, rows, charges = random.Random(1), [], []
    values = {"end_user": ["", "ann", "bob", "*"], "key_id": ["", "k1", "k2"], "model": ["a", "b"]}
    values |= {"principal": ["app", "bot"], "project": ["", "p"]}
    for number in range(2000):
        day, names = DAY + chance.randrange(50), {k: chance.choice(v) for k, v in values.items()}
        own, other = chance.randrange(1, 1000), chance.choice([0, 0, 0, 50])
        fields = {name: value or None for name, value in names.items()}
        others = (("c", "p", 1, 0, 0, 0, other),) * bool(other)
        rows.append(row_of(number, day, cost=own + other, other_charges=others, **fields))
        charges += [(names | {"day": day}, own), (names | {"day": day, "model": "c"}, other)]
    with transaction(writer.connection):
        for start in range(0, len(rows), 300):
            writer.add(rows[start : start + 300])

    for _ in range(300):
        by = chance.sample([*values, "day"], chance.randint(0, 3))
        filters = {
            k: chance.choice(values[k]) for k in chance.sample(list(values), chance.randint(0, 2))
        }
        first, last = DAY + chance.choice([-30, 0, 5, 12]), DAY + chance.choice([12, 39, 45, 70])
        expected = Counter()
        for names, cost in charges:
            if first <= names["day"] <= last and filters.items() <= names.items():
                expected[tuple(map(names.get, by))] += cost
        bill = Bill(writer.connection, first, last)
        lines = bill.lines(by, filters)
        assert +Counter({tuple(map(line.get, by)): line["cost"] for line in lines}) == +expected
        top = sorted(line["cost"] for line in bill.lines(by, filters, Top("cost", True, 2)))[-2:]
        assert top == sorted(line["cost"] for line in lines)[-2:]


def test_invented_names_take_a_bounded_room_and_leave_the_totals_whole(writer):
    writer.max_bytes = 2_000_000
    for day in range(DAY, DAY + 6):
        with transaction(writer.connection):
            writer.add([row_of(n, day, f"user{day}-{n}") for n in range(1500)])
            writer.add([row_of(0, day, f"user{day}-0"), row_of(1, day, "ann", principal="other")])
    with transaction(writer.connection):
        while callers.trim(writer.connection, day, writer.max_bytes):
            pass

    [count] = writer.connection.execute("SELECT count(*) FROM caller_bill").fetchone()
    assert count * callers.LINE_BYTES < writer.max_bytes / 2
    today = Bill(writer.connection, day, day)
    costs = {line["end_user"]: line["cost"] for line in today.lines(["end_user"], {})}
    assert (len(costs), costs[f"user{day}-0"], costs["ann"]) == (1001, 2, 1)
    assert Bill(writer.connection, DAY, day).total({})["cost"] == 6 * 1502


def test_free_refusals_and_long_names_take_no_more_room_than_is_allowed(writer):
    writer.max_bytes = 2_000_000
    refused = [row_of(n, DAY, f"nobody{n}", cost=0) for n in range(1500)]
    for row in refused:
        row.result = "rejected"
    long = [row_of(n, DAY, f"{n}" + "🦓" * 190, principal=f"app{n % 5}") for n in range(3000)]
    with transaction(writer.connection):
        writer.add(refused)
        writer.add([row_of(0, DAY, "ann")])
        writer.add(long)
    [size] = writer.connection.execute(
        "SELECT sum(length(CAST(end_user AS BLOB)) + 100) FROM caller_bill"
    ).fetchone()
    assert size < writer.max_bytes / 2
    names = [
        line["end_user"]
        for line in Bill(writer.connection, DAY, DAY).lines(["end_user"], {"principal": "app"})
    ]
    assert names == ["ann"]
