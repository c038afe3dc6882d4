"""The content log's file: whole lines from several writers, within its cap, for its owner alone."""

import asyncio
import json

import pytest

from fastproxy.hooks.content_log import ContentLog
from fastproxy.hooks.refuse import HookFailure
from fastproxy.hooks.testing import run_hook
from fastproxy.state.capped_file import append_lines
from tests.harness.hooks import lines_of
from tests.harness.waiting import in_parallel


def test_several_writers_lose_no_line_when_the_file_is_renamed(tmp_path):
    file = tmp_path / "a.jsonl"
    lines = [b'{"n":%d}\n' % n for n in range(1000, 1300)]
    # Each call opens the file anew, so threads contend for its lock as processes do.
    in_parallel(lambda line: append_lines(file, [line], 400 * len(line)), lines)
    older, newer = lines_of(tmp_path / "a.jsonl.1"), lines_of(file)
    assert len(older) == 200
    assert sorted(each["n"] for each in older + newer) == list(range(1000, 1300))


def test_the_files_stay_within_the_cap_and_keep_the_end_of_a_long_prompt(tmp_path):
    file = tmp_path / "a.jsonl"
    file.touch(0o644)
    hook = ContentLog(str(file), max_bytes=20_000)

    async def burst():
        prompts = ["\0" * 5000 + f"end {n}" for n in range(30)]
        await asyncio.gather(*(run_hook(hook, prompt, "\0" * 5000) for prompt in prompts))

    asyncio.run(burst())
    files = sorted(tmp_path.iterdir())
    assert [each.name for each in files] == ["a.jsonl", "a.jsonl.1"]
    assert sum(each.stat().st_size for each in files) <= 20_000
    assert {each.stat().st_mode & 0o777 for each in files} == {0o600}
    last = lines_of(file)[-1]
    assert last["truncated"] and last["prompt"][0]["text"].endswith("end 29"), json.dumps(last)


def test_a_link_is_not_followed(tmp_path):
    (other := tmp_path / "other").touch()
    (tmp_path / "a.jsonl").symlink_to(other)
    with pytest.raises(HookFailure, match="can't write"):
        asyncio.run(run_hook(ContentLog(str(tmp_path / "a.jsonl")), "Hello"))
    assert other.read_bytes() == b""
