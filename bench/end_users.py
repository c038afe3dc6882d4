"""What a million end users cost: CPU for each request, memory, the bill's time and a start's.

Times are only reported, as they depend on the machine. The run fails if a request is refused, or if
the board or the bill does not hold the spend that went in.
"""

import contextlib
import gc
import sqlite3
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import typer

from bench import chat, command, history, traffic
from bench.command import BenchError
from fastproxy.config.schema import Config
from fastproxy.config.validation import validate
from fastproxy.dialects.request.jsonbody import JsonBody
from fastproxy.errors import Refusal
from fastproxy.services.admin.publishing import Origin, publish
from fastproxy.services.budgets.end_user_limits import EndUser
from fastproxy.services.budgets.end_users import EndUserPolicy
from fastproxy.services.budgets.payers import Payers
from fastproxy.services.usage import reports
from fastproxy.state.accounts import WINDOW_SECONDS
from fastproxy.state.activity import MAX_ACTIVE_END_USERS
from fastproxy.state.board import Board
from fastproxy.state.datadir import DataDir
from fastproxy.state.ledger.bill import Top
from fastproxy.state.ledger.callers import DAYS, MONTHS
from fastproxy.state.ledger.database import reading
from fastproxy.state.store import Store
from fastproxy.supervisor.spend import restore_spend

AIM_MICROSECONDS, AIM_SECONDS = 5, 1
RECURRING = 300
_PRINCIPAL = "principal-0"
_BUDGET = {"budget": {"daily_max_usd": 100_000}}
_RATE = {"limits": {"requests_per_minute": 10**8}}
_SETTINGS = {"a daily budget": _BUDGET, "a daily budget and a rate limit": _BUDGET | _RATE}
_WORKERS = 2
_BATCH = 1000
_MOST_IN_A_WINDOW = MAX_ACTIVE_END_USERS // 100_000 * 100_000
_COST, _HOLD, _TOKENS = 200_000, 300_000, 300
_TOP = Top("cost", True, 50)


@dataclass(frozen=True)
class Admission:
    added_microseconds: float
    board_bytes: int


@dataclass(frozen=True)
class BillTime:
    end_users: int
    seconds: float


def _config(end_users: dict[str, Any]) -> Config:
    return validate({"principals": {_PRINCIPAL: {"end_users": end_users}}}, Path())


def _policy(config: Config, board: Board) -> EndUserPolicy:
    policy = Payers(config, 1, board)[_PRINCIPAL].end_users
    assert policy is not None
    return policy


def _shared_bytes() -> int:
    return int(Path("/proc/self/status").read_text().partition("RssShmem:")[2].split()[0]) * 1024


def _serve_unnamed(bodies: Sequence[bytes], board: Board) -> None:
    """Under a budget, a request is parsed and takes the lock for its hold in any case."""
    lock = board.lock
    for data in bodies:
        JsonBody(data)
        with lock:
            pass


def _serve(bodies: Sequence[bytes], board: Board, policy: EndUserPolicy) -> None:
    """The calls that a worker makes for an end user, in its order and under its locks."""
    lock, periods, headers = board.lock, policy.calendar.periods(time.time()), dict[str, str]()
    for data in bodies:
        end_user = EndUser(policy.name_in(headers, JsonBody(data)) or "", policy, 0, False)
        with lock:
            end_user.admit()
        with lock:
            if (refusal := end_user.refusal_of(_COST, periods)) is not None:
                raise refusal
            end_user.change_hold(_HOLD)
        with lock:
            end_user.release(_COST, _TOKENS, True)


def admission(settings: dict[str, Any], end_users: int, requests: int, folder: Path) -> Admission:
    """The mean, since a new end user's first touch of a page is part of the cost."""
    gc.collect()  # An earlier board would otherwise be unmapped midway.
    before = _shared_bytes()
    board = Board.create(folder / "board", _WORKERS)
    policy, unnamed, added = _policy(_config(settings), board), chat.request_body(1024), 0
    for first in range(0, requests, _BATCH):
        if policy.has_rates and 0 < first < end_users and first % _MOST_IN_A_WINDOW == 0:
            command.remarks.print(f"waiting: a minute has room for {MAX_ACTIVE_END_USERS:,} rates")
            time.sleep(WINDOW_SECONDS + 2)
        numbers = range(first, min(first + _BATCH, requests))
        names = (traffic.end_user(number % end_users).encode() for number in numbers)
        bodies = [b'%b,"user":"%b"}' % (unnamed[:-1], name) for name in names]
        began = time.process_time_ns()
        _serve_unnamed([unnamed] * len(bodies), board)
        between = time.process_time_ns()
        try:
            _serve(bodies, board, policy)
        except Refusal as refusal:
            raise BenchError(f"a request was refused: {refusal}") from None
        added += time.process_time_ns() - between - (between - began)
    found = len(board.end_users), policy.spent(traffic.end_user(0))[1]
    if found != (wanted := (min(end_users, requests), -(-requests // end_users) * _COST)):
        raise BenchError(f"the board has {found} end users and spend of the first, not {wanted}")
    return Admission(added / requests / 1000, _shared_bytes() - before)


def _bill(ledger: sqlite3.Connection, first: date, top: Top) -> dict[str, Any]:
    return reports.bill(ledger, ["end_user"], {}, (first.isoformat(), None), UTC, time.time(), top)


def bill_times(folder: DataDir, repeats: int) -> dict[str, BillTime]:
    """Each question opens the ledger anew."""
    today = datetime.now(UTC).date()
    firsts = {"today": today, "7 days": today - timedelta(6), "this month": today.replace(day=1)}
    figures = {}
    for name, first in firsts.items():
        times = []
        for _ in range(repeats):
            began = time.perf_counter()
            with reading(folder.ledger) as ledger:
                report = _bill(ledger, first, _TOP)
            times.append(time.perf_counter() - began)
        with reading(folder.ledger) as ledger:
            count, cost = ledger.execute(
                """SELECT count(DISTINCT end_user), coalesce(sum(cost), 0) FROM caller_bill
                WHERE grouping = ? AND period >= ?""",
                [MONTHS if name == "this month" else DAYS, first.toordinal()],
            ).fetchone()
        found = len(report["usage"]), report["total"]["cost_nanos"]
        if found != (wanted := (min(count, _TOP.limit), cost)):
            raise BenchError(f"the bill for {name} has {found} lines and cost, not {wanted}")
        figures[name] = BillTime(count, median(times))
    return figures


def restore_time(folder: DataDir) -> BillTime:
    config = _config(_BUDGET)
    with Store(folder.store) as store, store.writing() as txn:
        publish(txn, config, Origin("file", "bench"))
    board = Board.create(folder.path / "board", _WORKERS)
    began = time.perf_counter()
    restore_spend(folder, board)
    seconds, policy = time.perf_counter() - began, _policy(config, board)
    with reading(folder.ledger) as ledger:
        lines = _bill(ledger, datetime.now(UTC).date().replace(day=1), _TOP)["usage"]
    for line in lines:
        if (spent := policy.spent(line["end_user"])[1]) != line["cost_nanos"]:
            raise BenchError(f"{line['end_user']} got {spent} back, not {line['cost_nanos']}")
    return BillTime(len(board.end_users), seconds)


def _admissions(end_users: int, scratch: Path) -> dict[str, Admission]:
    command.results.print(f"CPU added to a request (aim: under {AIM_MICROSECONDS} µs):")
    figures = {}
    for what, settings in _SETTINGS.items():
        for count, kind in ((end_users, "distinct"), (min(RECURRING, end_users), "recurring")):
            name = f"{count:,} {kind}, {what}"
            found = figures[name] = admission(settings, count, end_users, scratch)
            command.results.print(
                f"  {name}: {found.added_microseconds:.2f} µs; "
                f"the board is then {found.board_bytes / 1e6:,.1f} MB"
            )
    return figures


def _ledger(folder: DataDir, rows: int, end_users: int, repeats: int) -> dict[str, Any]:
    if not folder.ledger.exists():
        history.build(folder, rows, end_users)
    say, bills = command.results.print, bill_times(folder, repeats)
    size = folder.ledger.stat().st_size
    say(f"The top {_TOP.limit} in a ledger of {size / 1e6:,.0f} MB (aim: under {AIM_SECONDS} s):")
    for name, bill in bills.items():
        say(f"  {name}, of {bill.end_users:,} end users: {bill.seconds:.3f} s")
    start = restore_time(folder)
    say(f"A start restores the spend of {start.end_users:,} end users in {start.seconds:.2f} s")
    return {"ledger_bytes": size, "bill": bills, "restore": start}


def main(
    end_users: Annotated[int, typer.Option(min=1, max=1_250_000, help="Distinct.")] = 1_000_000,
    rows: Annotated[int, typer.Option(min=1, help="The default may need 10 GB.")] = 10_000_000,
    parts: Annotated[str, typer.Option(help="Comma-separated.")] = "requests,ledger",
    repeats: Annotated[int, typer.Option(min=1, help="Of each question.")] = 3,
    keep: Annotated[
        Path | None, typer.Option(help="Build in this folder and leave it, or use what it holds.")
    ] = None,
    json: Annotated[Path | None, typer.Option(help="Save the figures.")] = None,
) -> None:
    """Time end users' budgets and limits in process, their bill, and restoring their spend."""
    chosen = command.choose("part", parts, ["requests", "ledger"])
    command.check_writable(json)
    figures: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        if "requests" in chosen:
            figures["requests"] = _admissions(end_users, scratch)
        if "ledger" in chosen:
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(50_000, 20, 100)
            folder = DataDir((keep or scratch).absolute() / "data")
            figures |= _ledger(folder, rows, end_users, repeats)
    command.write_json(json, figures)


if __name__ == "__main__":
    command.run(main)
