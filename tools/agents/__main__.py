"""Has real Claude Code, Codex and the Vercel AI SDK finish a job through a gateway.

    python -m tools.agents [CLIENT ...] [--latest] [--keep FOLDER]

The clients come from the npm registry. The gateway has the configuration of docs/guides/agents.md,
and its providers are scripted: a chat engine, and an Anthropic that takes over in the middle.
"""

import argparse
import contextlib
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import zlib
from functools import partial
from pathlib import Path

from tests.harness.gateway import REPOSITORY, Gateway
from tests.harness.upstream import Upstream
from tools.agents import jobs
from tools.agents.model import LAST_WORDS, Model

PACKAGES = {
    "@anthropic-ai/claude-code": "2.1.358",
    "@openai/codex": "0.177.3",
    "ai": "7.1.5",
    "@ai-sdk/openai": "4.0.133",
    "zod": "4.6.7",
}
CLIENTS = {
    "claude-code": jobs.claude_code,
    "codex": jobs.codex,
    "codex-by-name": jobs.codex_by_name,
    "vercel": partial(jobs.vercel, "whole"),
    "vercel-stream": partial(jobs.vercel, "stream"),
}
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "fastproxy/agents"
_JOB_SECONDS = 90


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("clients", nargs="*", help=f"any of {', '.join(CLIENTS)}; by default all")
    parser.add_argument("--latest", action="store_true", help="try the newest versions")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and requests")
    options = parser.parse_args()
    if unknown := set(options.clients) - set(CLIENTS):
        parser.error(f"there is no client {unknown.pop()}")
    packages = install(options.latest)
    failures = 0
    # Codex does not want its home in the system's temporary directory.
    with tempfile.TemporaryDirectory(dir=_CACHE) as scratch:
        for name in options.clients or CLIENTS:
            folder = (options.keep or Path(scratch)).absolute() / name
            folder.mkdir(parents=True)
            faults = run_job(name, folder, packages)
            print(f"{name}: {'FAILED' if faults else 'finished its job'}", *faults, sep="\n  ")
            failures += bool(faults)
    return failures


def install(latest: bool) -> Path:
    wanted = [f"{name}@{'latest' if latest else version}" for name, version in PACKAGES.items()]
    _CACHE.mkdir(parents=True, exist_ok=True)
    npm = ["npm", "--prefix", str(_CACHE), "--loglevel=error"]
    flags = ["--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run([*npm, "install", *flags, *wanted], check=True)
    subprocess.run([*npm, "list"], check=True)
    return _CACHE / "node_modules"


def run_job(name: str, folder: Path, packages: Path) -> list[str]:
    """What went wrong, if anything did."""
    home = folder / "home"
    home.mkdir()
    for file, text in jobs.FILES.items():
        (home / file).write_text(text)
    (home / jobs.PICTURE).write_bytes(_picture())
    with contextlib.ExitStack() as cleanup:
        engine, anthropic = (cleanup.enter_context(contextlib.closing(Upstream())) for _ in "ab")
        config = _manuals_configuration(engine, anthropic)
        gateway = Gateway(folder, config, env={"ANTHROPIC_KEY": "unused"})
        cleanup.callback(gateway.stop)
        key = gateway.wait_until_ready().run("keys", "create", "me").stdout.strip()
        job = CLIENTS[name](jobs.Setting(gateway.url, key, home, packages))
        model = Model(job.steps)
        engine.script(model)
        anthropic.script(model)
        status = _run_client(job, home, folder / "output.txt")
    calls = sorted(engine.calls + anthropic.calls, key=lambda call: call.time)
    (folder / "requests.jsonl").write_bytes(b"".join(call.body + b"\n" for call in calls))
    output, faults = (folder / "output.txt").read_text(), model.faults
    if model.served != list(range(len(job.steps))):
        faults.append(f"of {len(job.steps)} steps, it asked for {model.served}")
    if status or LAST_WORDS not in output:
        faults.append(f"it ended with status {status}, after: {output[-1500:]}")
    if "Traceback" in gateway.log:
        faults.append(f"the gateway logged: {gateway.log[-1500:]}")
    return list(dict.fromkeys(faults))


def _manuals_configuration(engine: Upstream, anthropic: Upstream) -> str:
    page = (REPOSITORY / "docs/guides/agents.md").read_text()
    [config] = re.findall(r"(?ms)^```yaml\n(.*?)^```", page)
    return re.sub(
        r'https?://[^"]+', lambda url: (anthropic if "anthropic" in url[0] else engine).url, config
    )


def _run_client(job: jobs.Job, home: Path, output: Path) -> int:
    with socket.socket() as closed, output.open("wb") as file:
        closed.bind(("127.0.0.1", 0))  # It never listens, so all but loopback is refused.
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy)
        proxies["no_proxy"] = "127.0.0.1,localhost"
        variables = {"PATH": os.environ["PATH"], "HOME": str(home), "NODE_USE_ENV_PROXY": "1"}
        variables |= proxies | {name.upper(): value for name, value in proxies.items()}
        client = subprocess.Popen(
            job.command,
            cwd=home,
            env=variables | job.variables,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                client.wait(_JOB_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(client.pid, signal.SIGKILL)
        return client.wait()


def _picture(side: int = 32) -> bytes:
    """A red square, as a PNG."""
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress((b"\0" + b"\xff\0\0" * side) * side),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


if __name__ == "__main__":
    sys.exit(main())
