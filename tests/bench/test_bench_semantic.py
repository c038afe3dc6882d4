from bench import semantic
from bench.semantic import Rates, Share
from fastproxy.embedder.guards import may_share_answer, traits_of
from fastproxy.embedder.minilm import MiniLM


def test_false_hits_are_counted_among_different_pairs_and_among_hits() -> None:
    outcomes = [(True, True), (True, False), (False, True), *[(False, False)] * 3]
    assert semantic.rates_of(outcomes) == Rates(Share(1, 2), Share(1, 4), Share(1, 2))


def test_no_held_out_pair_was_tuned_on() -> None:
    tuning, held_out = (
        {frozenset((row["first"].lower(), row["second"].lower())) for row in semantic.read(name)}
        for name in ("pairs-tuning", "pairs-held-out")
    )
    assert len(held_out) >= 200
    assert not tuning & held_out


def test_the_held_out_rates_are_no_worse_than_documented(monkeypatch, model_folder) -> None:
    # A pair that the guards keep apart can't hit, so most need no embedding.
    possible = [
        pair
        for pair in semantic.read("pairs-held-out")
        if may_share_answer(traits_of(pair["second"]), traits_of(pair["first"]))
    ]
    monkeypatch.setattr(semantic, "read", lambda name: possible)
    rates = semantic.pair_rates(MiniLM(model_folder), "held-out", semantic.DEFAULT_THRESHOLD)["all"]
    assert rates.hits.count >= 46
    assert rates.false_hits.count <= 1
