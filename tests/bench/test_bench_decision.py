from pathlib import Path

import pytest

from bench import decision
from bench.command import BenchError
from bench.ruleset import fresh_facts, live_view
from fastproxy.routing.decide import decide


def test_the_request_passes_every_rule_to_the_fallback(tmp_path: Path) -> None:
    view = live_view(20, tmp_path)
    assert len(view.table.entries["chat"].rules) == 20
    assert [model.name for model in decide(fresh_facts(view), view).chain] == ["small"]


def test_deciding_keeps_nothing_and_its_peak_does_not_grow(tmp_path: Path) -> None:
    decision.check_memory({n: decision.memory(live_view(n, tmp_path), 50) for n in (20, 200)})


def test_kept_memory_fails_the_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    kept = []
    monkeypatch.setattr(decision, "decide", lambda facts, view: kept.append(facts))
    with pytest.raises(BenchError, match="kept"):
        decision.check_memory({20: decision.memory(live_view(20, tmp_path), 50)})


def test_a_growing_peak_fails_the_run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(decision, "decide", lambda _, view: list(view.table.entries["chat"].rules))
    with pytest.raises(BenchError, match="peak is higher"):
        decision.check_memory({n: decision.memory(live_view(n, tmp_path), 50) for n in (20, 200)})
