"""Prompt classes: the centroids of their examples, and which of them can't be told apart."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastproxy.embedder.vectors import Vector, Vectors, unit

_COLLIDING_SIMILARITY = 0.8


class Centroids:
    """The mean vector of each prompt class's examples."""

    def __init__(
        self, examples: Mapping[str, Sequence[str]], vectors: Mapping[str, Vectors]
    ) -> None:
        self._names = list(examples)
        self._centroids = unit(np.array([vectors[name].mean(axis=0) for name in self._names]))
        self._strays: dict[tuple[str, str], list[str]] = {}
        for name, texts in examples.items():
            nearest = (vectors[name] @ self._centroids.T).argmax(axis=1)
            for text, position in zip(texts, nearest, strict=True):
                if (other := self._names[position]) != name:
                    self._strays.setdefault((name, other), []).append(text)

    def scores(self, vector: Vector) -> dict[str, float]:
        return dict(zip(self._names, (self._centroids @ vector).tolist(), strict=True))

    def collisions(self) -> list[dict[str, Any]]:
        """Pairs of classes whose centroids are close or whose examples overlap, closest first."""
        pairs: list[dict[str, Any]] = []
        for (i, a), (j, b) in itertools.combinations(enumerate(self._names), 2):
            similarity = float(self._centroids[i] @ self._centroids[j])
            strays = [
                {"text": text, "class": own, "nearest": other}
                for own, other in ((a, b), (b, a))
                for text in self._strays.get((own, other), ())
            ]
            if strays or similarity >= _COLLIDING_SIMILARITY:
                pairs.append({"classes": [a, b], "similarity": similarity, "examples": strays})
        return sorted(pairs, key=lambda pair: -pair["similarity"])
