"""How each gateway, and the mock behind it, is configured and started.

All get the same requests and the same upstreams. Each runs one worker, keeps its upstream
connections alive, logs only warnings and listens only on loopback. fastproxy and LiteLLM check the
key and rewrite the model's name; nginx, vllm-router and SMG do neither.
"""

import importlib.util
import os
import secrets
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench import builds, chat, install, mock, profiles, smg
from bench.builds import Build
from bench.command import BenchError, write_json
from bench.processes import Launch, free_port

KEY = f"sk-{secrets.token_hex(24)}"
REFERENCE = "vllm-router"
CACHE_AWARE = "vllm-router-cache-aware"
SMG = "smg"
COMMIT = "commit:"


@dataclass(frozen=True)
class Contender:
    name: str
    launch: Callable[[list[str], Path], Launch]  # given the upstreams' URLs, and its own folder
    is_installed: bool
    how_to_install: str
    # For one so slow that the full load would finish nothing in a round.
    max_connections: int | None = None
    round_seconds: int = 1
    dialects: tuple[str, ...] = ("chat", "messages")  # those that it forwards as they are
    build: Callable[[], Build] | None = None  # None for a peer. A commit's can take minutes.


def launch_mock(ports: Sequence[int] = (), delay_ms: int = 0) -> Launch:
    port, *others = ports or [free_port()]
    argv = [sys.executable, "-m", "bench.mock", "--port", str(port), "--delay-ms", str(delay_ms)]
    return Launch([*argv, *(f"--also={other}" for other in others)], port, "/health")


def fastproxy_config(upstream: str) -> dict[str, Any]:
    return profiles.plain([upstream])


def fastproxy_command(action: str, folder: Path, build: Build | None = None) -> list[str]:
    """Unless told, it runs this checkout, or with BENCH_COMPILED=1 what bench.install built."""
    return [*(build or builds.default()).command, action, "--data-dir", str(folder / "data")]


def launch_fastproxy(upstream: str, folder: Path, workers: int = 1) -> Launch:
    return launch_fastproxy_with(fastproxy_config(upstream), folder, workers)


def launch_fastproxy_with(
    document: dict[str, Any], folder: Path, workers: int = 1, build: Build | None = None
) -> Launch:
    port, config = free_port(), folder / "fastproxy.json"
    write_json(config, document)
    argv = fastproxy_command("serve", folder, build)
    argv += ["-c", str(config), "--port", str(port), "--workers", str(workers)]
    return Launch(argv, port, "/readyz", {"FASTPROXY_ADMIN_PORT": "0", "BENCH_KEY": KEY})


def launch_profile(
    profile: profiles.Profile, upstreams: list[str], folder: Path, build: Build | None = None
) -> Launch:
    build = build or builds.default()
    document = profile.config(upstreams[: profile.backends])
    if profile.minted_keys:
        build.mint_keys(folder / "data", profile.minted_keys, KEY)
    return launch_fastproxy_with(document, folder, build=build).with_options(profile.flags)


def _launch_vllm_router(policy: str, upstreams: list[str], folder: Path) -> Launch:
    return launch_vllm_router_over(upstreams, policy)


def launch_vllm_router_over(upstreams: list[str], policy: str) -> Launch:
    port = free_port()
    argv = [
        str(install.program("vllm-router")),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())),
        *("--worker-urls", *upstreams, "--worker-startup-check-interval", "1"),
        *("--policy", policy, "--log-level", "warning"),
    ]
    # Its Rust half takes --log-level warning for info.
    return Launch(argv, port, "/health", {"RUST_LOG": "warn"})


_NGINX = shutil.which("nginx", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
_NGINX_CONFIG = """
daemon off;
worker_processes 1;
pid nginx.pid;
error_log stderr warn;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    client_body_buffer_size 256k;  # or large prompts go through a file
    keepalive_requests 1000000;
    upstream mock {{
        {servers}
        keepalive 1024;
        keepalive_requests 1000000;
    }}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        location / {{
            proxy_pass http://mock;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;  # or events are held back
        }}
    }}
}}
"""


def _launch_nginx(upstreams: list[str], folder: Path) -> Launch:
    port, config = free_port(), folder / "nginx.conf"
    servers = " ".join(f"server {each.removeprefix('http://')};" for each in upstreams)
    config.write_text(_NGINX_CONFIG.format(servers=servers, port=port))
    argv = [str(_NGINX), "-e", "stderr", "-p", str(folder), "-c", str(config)]
    return Launch(argv, port, "/health")


def _launch_litellm(upstreams: list[str], folder: Path) -> Launch:
    port, config = free_port(), folder / "litellm.yaml"
    backends = [
        {"model": f"openai/{mock.MODEL}", "api_base": f"{each}/v1", "api_key": "unused"}
        for each in upstreams
    ]
    write_json(
        config,
        {
            "model_list": [{"model_name": chat.MODEL, "litellm_params": each} for each in backends],
            "litellm_settings": {"telemetry": False},
            "general_settings": {"master_key": "os.environ/BENCH_KEY"},
        },
    )
    argv = [
        str(install.program("litellm")),
        *("--host", "127.0.0.1", "--port", str(port), "--num_workers", "1"),
        *("--config", str(config)),
    ]
    env = {
        "BENCH_KEY": KEY,
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "WARNING",
        # Or it fetches these from the internet.
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    }
    return Launch(argv, port, "/health/liveliness", env)


def _in_peers(peer: str) -> tuple[bool, str]:
    return install.program(peer).exists(), f"python -m bench.install --peers {peer}"


def _ours(
    name: str, build: Callable[[], Build], is_installed: bool = True, how_to_install: str = ""
) -> Contender:
    def launch(upstreams: list[str], folder: Path) -> Launch:
        return launch_profile(profiles.PROFILES["production"], upstreams, folder, build())

    return Contender(name, launch, is_installed, how_to_install, build=build)


_ALL = (
    _ours("fastproxy", lambda: builds.COMPILED, *_in_peers(install.COMPILED)),
    _ours(
        "fastproxy-python",
        lambda: builds.CHECKOUT,
        importlib.util.find_spec("fastproxy") is not None,
        "pip install -e .",
    ),
    Contender(REFERENCE, partial(_launch_vllm_router, "round_robin"), *_in_peers("vllm-router")),
    Contender(
        CACHE_AWARE,
        partial(_launch_vllm_router, "cache_aware"),
        *_in_peers("vllm-router"),
    ),
    Contender(SMG, lambda upstreams, _: smg.launch_over(upstreams), *_in_peers("smg")),
    Contender("nginx", _launch_nginx, _NGINX is not None, "apt-get install nginx"),
    Contender(
        "litellm",
        _launch_litellm,
        *_in_peers("litellm"),
        max_connections=8,
        round_seconds=4,
        dialects=("chat",),
    ),
)
CONTENDERS = {contender.name: contender for contender in _ALL}


def contender_named(name: str) -> Contender:
    """A commit goes by its hash, so that saved figures keep their meaning when a branch moves."""
    if name.startswith(COMMIT):
        commit = builds.commit_id(name.removeprefix(COMMIT))
        return _ours(COMMIT + commit, partial(builds.of_commit, commit))
    if name not in CONTENDERS:
        known = ", ".join(CONTENDERS)
        raise BenchError(f"unknown contender {name!r}; choose from {known}, {COMMIT}REVISION")
    return CONTENDERS[name]
