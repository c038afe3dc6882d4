import sys
from pathlib import Path

from bench.ruleset import fresh_facts, live_view
from fastproxy.routing.decide import decide
from tests.harness.gateway import run

CHECK = """
import sys
from pathlib import Path
from bench import decision
from bench.command import BenchError
from bench.ruleset import live_view

kept = []
decision.decide = {decide}
views = {{n: live_view(n, Path(sys.argv[1])) for n in (20, 200)}}
try:
    decision.check_memory({{n: decision.memory(view, 50) for n, view in views.items()}})
except BenchError as error:
    sys.exit(f"BenchError: {{error}}")
"""


def check_memory(folder: Path, decide: str, status: int):
    """In a process of its own, since tracemalloc would count what pytest's threads allocate."""
    return run("-c", CHECK.format(decide=decide), folder, command=[sys.executable], status=status)


def test_the_request_passes_every_rule_to_the_fallback(tmp_path: Path) -> None:
    view = live_view(20, tmp_path)
    assert len(view.table.entries["chat"].rules) == 20
    assert [model.name for model in decide(fresh_facts(view), view).chain] == ["small"]


def test_deciding_keeps_nothing_and_its_peak_does_not_grow(tmp_path: Path) -> None:
    assert check_memory(tmp_path, "decision.decide", status=0).stderr == ""


def test_kept_memory_fails_the_run(tmp_path: Path) -> None:
    done = check_memory(tmp_path, "lambda facts, view: kept.append(facts)", status=1)
    assert "BenchError: decisions over 20 rules kept" in done.stderr


def test_a_growing_peak_fails_the_run(tmp_path: Path) -> None:
    done = check_memory(
        tmp_path, "lambda _, view: list(view.table.entries['chat'].rules)", status=1
    )
    assert "BenchError: the peak is higher" in done.stderr
