"""The semantic cache's hits and false hits, prompt-class accuracy, and the time of a look-up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import orjson
import typer

from bench import command
from bench.stats import Spread, spread
from fastproxy.config.selection import PromptClass, Semantic
from fastproxy.embedder.classes import Centroids
from fastproxy.embedder.guards import traits_of
from fastproxy.embedder.minilm import MiniLM
from fastproxy.embedder.prompts import CachedPrompts
from fastproxy.embedder.vectors import unit
from fastproxy.errors import OperatorError

DATA = Path(__file__).parent / "data"
PAIR_SETS = ("tuning", "held-out")
DEFAULT_THRESHOLD = Semantic().threshold
DEFAULT_FLOOR: float = PromptClass.model_fields["min_similarity"].default
MOST_FALSE_HITS = 0.01
_PARTITION = bytes(32)


@dataclass(frozen=True)
class Share:
    count: int
    of: int

    def __str__(self) -> str:
        return f"{self.count} of {self.of} ({self.count / max(self.of, 1):.1%})"


@dataclass(frozen=True)
class Rates:
    hits: Share
    """Of the pairs that mean the same."""
    false_hits: Share
    """Of the pairs that don't."""
    wrong_hits: Share
    """The false hits again, of all hits."""

    def __str__(self) -> str:
        return f"hits {self.hits}, false hits {self.false_hits}, wrong among hits {self.wrong_hits}"


def rates_of(outcomes: Sequence[tuple[bool, bool]]) -> Rates:
    """From whether each pair means the same, and whether it hit."""
    return Rates(
        hits=_share([hit for same, hit in outcomes if same]),
        false_hits=_share([hit for same, hit in outcomes if not same]),
        wrong_hits=_share([not same for same, hit in outcomes if hit]),
    )


def _share(outcomes: Sequence[bool]) -> Share:
    return Share(sum(outcomes), len(outcomes))


def read(name: str) -> list[dict[str, Any]]:
    return [orjson.loads(line) for line in (DATA / f"{name}.jsonl").read_bytes().splitlines()]


def pair_rates(model: MiniLM, name: str, threshold: float) -> dict[str, Rates]:
    """Each pair's first prompt is stored, alone, and its second looked up."""
    outcomes: dict[str, list[tuple[bool, bool]]] = {"all": [], "en": [], "de": [], "no guards": []}
    for pair in read(f"pairs-{name}"):
        first, second = pair["first"], pair["second"]
        stored, asked = model.embed(first), model.embed(second)
        prompts = CachedPrompts(len(stored))
        prompts.remember(_PARTITION, traits_of(first), stored, b"key", 0)
        found = prompts.find(_PARTITION, traits_of(second), asked, threshold)
        is_read = model.reads_whole(first) and model.reads_whole(second)
        for part in ("all", pair["language"]):
            outcomes[part].append((pair["same"], is_read and bool(found)))
        outcomes["no guards"].append((pair["same"], float(stored @ asked) >= threshold))
    return {part: rates_of(each) for part, each in outcomes.items()}


def class_accuracy(model: MiniLM, floor: float) -> dict[str, Share]:
    examples = {row["class"]: row["examples"] for row in read("classes")}
    vectors = {name: np.array([*map(model.embed, texts)]) for name, texts in examples.items()}
    centroids = Centroids(examples, vectors)
    outcomes: dict[str, list[bool]] = {"all": [], "en": [], "de": [], "of no class": []}
    mistaken = []
    for row in read("classes-held-out"):
        scores = centroids.scores(model.embed(row["prompt"]))
        nearest = max(scores, key=scores.__getitem__)
        verdict = nearest if scores[nearest] >= floor else None
        for part in ("all", row["language"], *([] if row["class"] else ["of no class"])):
            outcomes[part].append(verdict == row["class"])
        mistaken.append(verdict not in (None, row["class"]))
    shares = {f"right, {part}": _share(each) for part, each in outcomes.items()}
    return shares | {"put in a wrong class": _share(mistaken)}


def lookup_milliseconds(model: MiniLM, entries: int, lookups: int = 300) -> tuple[Spread, Share]:
    """The worst case: one partition, and no exact guard to narrow it. Also how many were found.

    The entries are real embeddings with noise added, so they lie in clusters as prompts do.
    """
    random = np.random.default_rng(0)
    centres = np.array([model.embed(row["prompt"]) for row in read("tasks")])

    def near(vectors: Any, distance: float) -> Any:
        return unit(vectors + distance * unit(random.standard_normal(vectors.shape, np.float32)))

    text = "How do I keep a long-running job alive when my connection drops?"
    vectors, traits = near(centres[random.integers(len(centres), size=entries)], 1), traits_of(text)
    prompts = CachedPrompts(centres.shape[1])
    for row, vector in enumerate(vectors):
        prompts.remember(_PARTITION, traits, vector, row.to_bytes(32), row)
    times, found = [], []
    for row in random.integers(entries, size=lookups).tolist():
        asked = near(vectors[row], 0.38)  # A cosine of about 0.935.
        started = time.perf_counter()
        keys = prompts.find(_PARTITION, traits_of(text), asked, DEFAULT_THRESHOLD)
        times.append((time.perf_counter() - started) * 1000)
        found.append(row.to_bytes(32) in keys)
    return spread(times), _share(found)


def main(
    threshold: Annotated[float, typer.Option(min=0, max=1)] = DEFAULT_THRESHOLD,
    floor: Annotated[float, typer.Option(min=0, max=1, help="Of every class.")] = DEFAULT_FLOOR,
    entries: Annotated[int, typer.Option(min=1, help="In the timed index.")] = 100_000,
    folder: Annotated[Path | None, typer.Option(help="The built-in model's files.")] = None,
    json: Annotated[Path | None, typer.Option(help="Also save the results here.")] = None,
) -> None:
    """Measure the semantic cache and prompt classes with the built-in model."""
    command.check_writable(json)
    try:
        model = MiniLM(folder)
    except OperatorError as error:
        raise command.BenchError(str(error)) from None
    show = command.results.print

    rates = {name: pair_rates(model, name, threshold) for name in PAIR_SETS}
    for name, parts in rates.items():
        show(f"Pairs, {name}, at {threshold}:")
        for part, rate in parts.items():
            show(f"  {part}: {rate}", soft_wrap=True)
    classes = class_accuracy(model, floor)
    show("Prompt classes:", *(f"  {part}: {share}" for part, share in classes.items()), sep="\n")
    timed, found = lookup_milliseconds(model, entries)
    show(f"A look-up among {entries:,} entries: {timed.median:.2f} ms", end=" ")
    show(f"(quartiles {timed.low:.2f}-{timed.high:.2f})\n  found {found}")

    figures = {"pairs": rates, "classes": classes, "lookup_ms": timed, "found": found}
    command.write_json(json, figures)
    false_hits = rates["held-out"]["all"].false_hits
    if false_hits.count >= MOST_FALSE_HITS * false_hits.of:
        raise command.BenchError(f"false hits are not under {MOST_FALSE_HITS:.0%}")


if __name__ == "__main__":
    command.run(main)
