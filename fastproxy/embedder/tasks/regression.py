"""Kernel ridge regression from a sentence to its task, and to whether it is a request at all.

A message's sentences then vote, and those that read as requests count most. An article about
databases under "sum this up" is therefore no architecture question.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastproxy.embedder.tasks.corpus import LABELS, Example
from fastproxy.embedder.tasks.ngrams import NgramIndex
from fastproxy.embedder.tasks.outline import Outline
from fastproxy.embedder.vectors import Vectors

_EMBEDDING_WEIGHT = 0.35
"""Against 1 for the n-grams."""
_RIDGE = 1
_REQUEST_SHARPNESS = 7
_STANDING_APART = 1

# A tier too low costs a bad answer, and one too high only money.
_CLOSE_CALL = {"architecture": 0.03, "code_review": 0.03}
_BESIDE_CODE = {"architecture": 0.25, "code_review": 0.5}
_SURELY_CODE_LINES = 2


class TaskRegression:
    def __init__(self, examples: Sequence[Example], vectors: Vectors) -> None:
        """`vectors` are those of the examples that are sentences. This blocks."""
        self._ngrams = NgramIndex([example.text for example in examples])
        self._mean = vectors.mean(axis=0)
        embedded = np.zeros((len(examples), vectors.shape[1]), np.float32)
        embedded[[example.is_sentence for example in examples]] = self._centred(vectors)
        kernel = self._wording([example.text for example in examples])
        kernel += _EMBEDDING_WEIGHT * (embedded @ embedded.T)
        kernel[np.diag_indices_from(kernel)] += _RIDGE
        self._by_wording = np.linalg.solve(kernel, np.array(list(map(_targets, examples))))
        self._by_embedding = _EMBEDDING_WEIGHT * (embedded.T @ self._by_wording)

    def task_of(self, outline: Outline, vectors: Vectors) -> str:
        scores = self._wording(outline.sentences) @ self._by_wording
        scores += self._centred(vectors) @ self._by_embedding
        votes = np.exp(
            _REQUEST_SHARPNESS * scores[:, -1] + _STANDING_APART * np.array(outline.stand_apart)
        )
        totals = dict(zip(LABELS, votes @ scores[:, :-1] / votes.sum(), strict=True))
        code = min(outline.code_lines / _SURELY_CODE_LINES, 1)
        for task, head_start in _CLOSE_CALL.items():
            totals[task] += head_start + code * _BESIDE_CODE[task]
        return max(LABELS, key=totals.__getitem__)

    def _wording(self, texts: Sequence[str]) -> NDArray[np.float64]:
        return np.array([self._ngrams.cosines(text) for text in texts])

    def _centred(self, vectors: Vectors) -> Vectors:
        """Some models crowd all their vectors together. Centred, all models spread alike."""
        offsets = vectors - self._mean
        centred: Vectors = offsets / (np.linalg.norm(offsets, axis=1, keepdims=True) + 1e-6)
        return centred


def _targets(example: Example) -> list[float]:
    """A score for each task and, last, one for being a request. Zero says nothing."""
    chance = 1 / len(LABELS) if example.task else 0
    return [*((task == example.task) - chance for task in LABELS), example.is_request - 0.5]
