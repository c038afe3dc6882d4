"""Likeness in wording. It holds for typos and German compounds, where an English model is lost."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

_TOKEN = re.compile(r"\w+|[^\w\s]")
_DIGIT = re.compile(r"\d")
_LENGTHS = (3, 4, 5)


class NgramIndex:
    """Texts as sets of words, word pairs and character n-grams, the rare ones weighing most."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._count = len(texts)
        holders = defaultdict(list)
        for position, text in enumerate(texts):
            for ngram in _ngrams(text):
                holders[ngram].append(position)
        self._holders = {ngram: np.array(positions) for ngram, positions in holders.items()}
        self._norms = np.sqrt(self._sum_weights(list(self._holders.values())))

    def cosines(self, text: str) -> NDArray[np.float64]:
        """To each indexed text."""
        ngrams = _ngrams(text)
        known = [self._holders[ngram] for ngram in ngrams if ngram in self._holders]
        if not known:
            return np.zeros(self._count)
        squares = sum(self._weight(len(positions)) for positions in known)
        squares += self._weight(1) * (len(ngrams) - len(known))
        cosines: NDArray[np.float64] = self._sum_weights(known) / self._norms / math.sqrt(squares)
        return cosines

    def _sum_weights(self, holders: list[NDArray[np.intp]]) -> NDArray[np.float64]:
        counts = list(map(len, holders))
        weights = np.repeat(list(map(self._weight, counts)), counts)
        return np.bincount(np.concatenate(holders), weights, self._count).astype(np.float64)

    def _weight(self, holders: int) -> float:
        """The square of the inverse document frequency."""
        return math.log(self._count / holders) ** 2


def _ngrams(text: str) -> set[str]:
    words = [f"<{word}>" for word in _TOKEN.findall(_DIGIT.sub("0", text.casefold()))]
    return {
        *words,
        *(first + second for first, second in pairwise(["^", *words])),
        *(word[at : at + n] for word in words for n in _LENGTHS for at in range(len(word) - n + 1)),
    }
