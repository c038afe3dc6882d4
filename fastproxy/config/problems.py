"""What is wrong with a configuration, and where."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

from fastproxy.errors import OperatorError

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    location: Location
    message: str
    line: int | None = None

    @property
    def path(self) -> str:
        return dotted(self.location)

    def describe(self, file: str = "") -> str:
        place = f"{file}:{self.line}" if file and self.line else file
        return ": ".join(part for part in (place, self.path, self.message) if part)


class InvalidConfig(OperatorError):
    def __init__(self, problems: Iterable[Problem], file: str = "") -> None:
        self.problems = sorted(problems, key=lambda problem: problem.line or 0)
        super().__init__("\n".join(problem.describe(file) for problem in self.problems))


def dotted(location: Location) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")


def suggestion(word: str, valid: Iterable[str]) -> str:
    """The end of a message about `word`: its nearest valid spelling, if one is near."""
    by_folded = {candidate.casefold(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.5)
    return f"; did you mean `{by_folded[nearest[0]]}`?" if nearest else ""
