"""Work grows no faster than the input. The meter takes over signals, so it runs in a process."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

_WITH_A_FAULT = """
import re, runpy
runpy.run_path("tests/fuzz/meter.py")["count_every_character"]()
from fastproxy.dialects.messages import from_chat
from fastproxy.dialects.responses import to_chat
from tests.fuzz import growth

def backtrack(url):
    re.match('data:([^;,]+)[^,]*;base64,', url)

def add_message(self, role, item):
    if role == "assistant":
        self.said = getattr(self, "said", "") + to_chat._text(item, "content")

{fault}
print(*growth.findings("requests", 0, 10**6, only={only!r}), sep="\\n")
"""


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_ten_times_the_input_is_about_ten_times_the_work():
    done = python("tools/fuzz.py", "all", "--growth", "8")
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.count("0 findings") == 9


@pytest.mark.parametrize(
    ("fault", "only", "measure"),
    [
        (
            "from_chat.in_data_url = backtrack",
            "image_url/url as 'data:' and a run of 'A'",
            "steps",
        ),
        ("to_chat._Items._add_message = add_message", "copies of 1 from /input/2", "allocated"),
    ],
)
def test_backtracking_and_repeated_copying_are_found(fault, only, measure):
    found, clean = (python("-c", _WITH_A_FAULT.format(fault=f, only=only)) for f in (fault, ""))
    assert f"measure='{measure}'" in found.stdout, found.stderr
    assert (clean.stdout.strip(), clean.stderr) == ("", "")
