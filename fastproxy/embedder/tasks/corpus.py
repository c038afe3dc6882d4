"""The model-written examples that the task classifier is fitted to.

`examples/` has a file for each task, and `neutral.txt` for text that favours none. Its sections:

[requests]         Sentences that ask for the task.
[background]       Sentences that tend to surround such a request, or be pasted beside it.
[request phrases]  As [requests], but a few words each, with ` | ` between them.
[topic phrases]    As [background], in that form.

Sentences are embedded at every start, which takes time. Phrases are not, and cost next to nothing.
"""

from importlib.resources import files
from typing import NamedTuple

from fastproxy.config.selection import PRIVATE, TASKS

LABELS = tuple(task for task in TASKS if task != PRIVATE)

_SECTIONS = {
    "[requests]": (True, True),
    "[background]": (False, True),
    "[request phrases]": (True, False),
    "[topic phrases]": (False, False),
}


class Example(NamedTuple):
    text: str
    task: str | None
    is_request: bool
    is_sentence: bool


def read_examples() -> list[Example]:
    examples = []
    for task in (*LABELS, None):
        file = files("fastproxy.embedder.tasks") / "examples" / f"{task or 'neutral'}.txt"
        for line in file.read_text(encoding="utf-8").splitlines():
            if line in _SECTIONS:
                kind = _SECTIONS[line]
            elif line:
                examples += [Example(text, task, *kind) for text in line.split(" | ")]
    return examples
