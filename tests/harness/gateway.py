"""The real gateway and its commands, as child processes."""

import contextlib
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import httpx
import openai

from .client import OpenStream, bearer, chat_body, chat_request, receive_status
from .forking import ForkedCommand
from .waiting import WAIT_SECONDS, wait_until

REPOSITORY = Path(__file__).resolve().parents[2]
# Another environment's Python tries the gateway on other versions of its dependencies.
FASTPROXY = (os.environ.get("TEST_GATEWAY_PYTHON", sys.executable), "-m", "fastproxy")

# Each new connection lands on either of two workers: this many miss one twice in a million runs.
ENOUGH_FOR_BOTH_WORKERS = 20

# No cloud's library may ask a metadata server, run a cloud's command or read the user's own files.
NO_AMBIENT_CREDENTIALS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": os.devnull,
    # Older versions ignore NO_GCE_CHECK, and end their search at a named file.
    "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}
_CLOUD_VARIABLES = ("AWS_", "AZURE_", "CLOUDSDK_", "GCE_", "GOOGLE_", "IDENTITY_", "MSI_", "MSAL_")


def environment(extra=None):
    """This process's environment, less what would steer the gateway or set a proxy for it."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name != "PYTHONDONTWRITEBYTECODE"  # Or each of hundreds of starts compiles it all again.
        and not name.startswith(("FASTPROXY_", "OTEL_", *_CLOUD_VARIABLES))
        and not name.upper().endswith("_PROXY")
    }
    return inherited | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(REPOSITORY),
        "FASTPROXY_ADMIN_PORT": "0",
        "NO_COLOR": "1",
        **NO_AMBIENT_CREDENTIALS,
        **(extra or {}),
    }


FROM_NOTHING = {"PYTHONPATH": str(REPOSITORY)}
"""As `env`, it starts a new interpreter, exactly as a user does."""


def may_fork(env):
    """Variables that Python reads as it starts need a process that starts from nothing."""
    is_steered = any(name.startswith("PYTHON") for name in env or ())
    return not is_steered and "TEST_GATEWAY_PYTHON" not in os.environ


def _run_forked(args, env, cwd):
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "stdout"), Path(folder, "stderr")
        command = ForkedCommand(args, environment(env), cwd or Path.cwd(), *files)
        try:
            status = command.wait(WAIT_SECONDS)
        finally:
            command.kill()
        return subprocess.CompletedProcess(args, status, *(file.read_text() for file in files))


def run(*args, command=FASTPROXY, env=None, cwd=None, status=0):
    """Run a command to its end and check its exit status. `.output` is all it printed."""
    if command is FASTPROXY and may_fork(env):
        result = _run_forked(list(map(str, args)), env, cwd)
    else:
        result = subprocess.run(
            [*command, *map(str, args)],
            env=environment(env),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=WAIT_SECONDS,
            check=False,
        )
    result.output = result.stdout + result.stderr
    assert "Traceback" not in result.output, result.output
    assert result.returncode == status, result.output
    return result


def replace_file(path, content):
    """Write text, or a configuration as JSON, so that no reader sees a part of it."""
    draft = path.with_name(path.name + ".draft")
    draft.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
    draft.replace(path)
    return path


def family(pid):
    """A process and all its descendants."""
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            children += map(int, listing.read_text().split())
    return [pid, *(member for child in children for member in family(child))]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Gateway:
    """One `fastproxy serve`, with its configuration, log and data directory in `folder`.

    Every request made through it uses a new connection, so that requests reach all workers.
    """

    def __init__(self, folder, config=None, *args, env=None, workers=2, data_dir=None, verify=None):
        self.config_file = folder / "fastproxy.yaml"
        self.log_file = folder / "gateway.log"
        self.data_dir = data_dir or folder / "data"
        self.env = env
        self.http = None
        self._verify = verify or False  # False spares plain HTTP the loading of root certificates
        self._reloads = itertools.count()
        self._log_checked = 0
        self._sockets = []
        flags = ["--data-dir", self.data_dir, "--port", 0, "--workers", workers, *args]
        if config is not None:
            flags += ["-c", replace_file(self.config_file, config)]
        args = ["serve", *map(str, flags)]
        self.log_file.touch()
        if may_fork(env):
            self.process = ForkedCommand(args, environment(env), folder, *[self.log_file] * 2)
            return
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*FASTPROXY, *args],
                env=environment(env),
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    # The process

    def wait_until_ready(self):
        def announced():
            assert self.process.poll() is None, f"the gateway exited:\n{self.log}"
            with contextlib.suppress(FileNotFoundError):
                return self.info["pid"] == self.process.pid

        wait_until(announced, "the gateway to start")
        self.url = self.info["url"]
        self.port = httpx.URL(self.url).port
        self.http = self.client(limits=httpx.Limits(max_keepalive_connections=0))
        return self

    @property
    def info(self):
        return json.loads((self.data_dir / "gateway.json").read_text())

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def check_log(self):
        """Fail on a traceback logged since the last check. pytest shows the rest on failure."""
        fresh = self.log[self._log_checked :]
        self._log_checked += len(fresh)
        print(fresh)
        assert "Traceback" not in fresh, fresh

    def files_holding(self, secret):
        def holds(file):
            with contextlib.suppress(FileNotFoundError):  # Journals and spool files come and go.
                return file.is_file() and secret.encode() in file.read_bytes()

        return [each.name for each in [self.log_file, *self.data_dir.rglob("*")] if holds(each)]

    def stop(self):
        """Stops without waiting for open requests: a second stop signal cuts the drain short."""
        if self.http:
            self.http.close()
        if "admin" in vars(self):
            self.admin.close()
        self.process.terminate()
        self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(WAIT_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.hang_up()

    def hang_up(self):
        """Close every socket that `begin` has opened."""
        while self._sockets:
            self._sockets.pop().close()

    def kill_child(self, name):
        """Kills a child, and returns once the supervisor has restarted it."""
        victim = self.info["children"][name]
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: self.info["children"][name] not in (0, victim), f"a new {name}")

    # Its admin port

    @property
    def admin_token(self):
        given = (self.env or {}).get("FASTPROXY_ADMIN_TOKEN")
        return given or (self.data_dir / "admin-token").read_text().strip()

    @cached_property
    def admin(self):
        return httpx.Client(
            base_url=self.info["admin_url"],
            headers=bearer(self.admin_token),
            limits=httpx.Limits(max_keepalive_connections=0),
            verify=self._verify,
            trust_env=False,
            timeout=WAIT_SECONDS,
        )

    def fleet(self):
        return self.admin.get("/admin/fleet").raise_for_status().json()

    def state_of(self, name):
        """A provider's entry in the fleet, with the fields of its `engine` alongside."""
        (entry,) = (each for each in self.fleet()["providers"] if each["name"] == name)
        return entry | entry["engine"]

    def wait_for(self, name, **wanted):
        wait_until(lambda: wanted.items() <= self.state_of(name).items(), f"{name}: {wanted}")

    def wait_for_queue(self, length):
        wait_until(lambda: self.fleet()["queued"] == length, f"a queue of {length}")

    def dry_run(self, model="chat", **question):
        response = self.admin.post("/admin/routing/dry-run", json={"model": model, **question})
        assert response.status_code == 200, response.text
        return response.json()

    # Changing it

    def run(self, *args, **options):
        return run(*args, "--data-dir", self.data_dir, env=self.env, **options)

    def publish(self, config, *flags, **options):
        return self.run("publish", replace_file(self.config_file, config), *flags, **options)

    def reload(self, config):
        """Serve an anonymous configuration by SIGHUP, which is far cheaper than a command.

        A frontend model is added to it, by which to tell when every worker has it.
        """
        marker = f"reload-{next(self._reloads)}"
        models = [name for name in config["models"] if "*" not in name]
        marked = {**config.get("frontend_models", {}), marker: {"fallback": models}}
        replace_file(self.config_file, config | {"frontend_models": marked})
        self.process.send_signal(signal.SIGHUP)

        def knows_marker():
            with self.connect() as sock:
                sock.sendall(f"GET /v1/models/{marker} HTTP/1.1\r\nhost: x\r\n\r\n".encode())
                return receive_status(sock) == 200

        tries = range(ENOUGH_FOR_BOTH_WORKERS)
        wait_until(lambda: all(knows_marker() for _ in tries), "the new configuration")

    # Calling it

    def client(self, **options):
        """An httpx client of its own. It keeps its connection, and so stays with one worker."""
        return httpx.Client(
            base_url=self.url, verify=self._verify, trust_env=False, timeout=WAIT_SECONDS, **options
        )

    def sdk(self, key="unused"):
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False, verify=self._verify),
            default_headers={"connection": "close"},
        )

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=WAIT_SECONDS)

    def begin(self, **fields):
        """Send a chat request, and return its socket without waiting for the answer."""
        sock = self.connect()
        self._sockets.append(sock)
        sock.sendall(chat_request(**fields))
        return sock

    def get(self, path, **options):
        return self.http.get(path, **options)

    def post(self, path, **options):
        return self.http.post(path, **options)

    def chat(self, model="chat", *, headers=None, **fields):
        return self.post("/v1/chat/completions", json=chat_body(model, **fields), headers=headers)

    def chat_bytes(self, content, headers=None):
        headers = {"content-type": "application/json", **(headers or {})}
        return self.post("/v1/chat/completions", content=content, headers=headers)

    @contextlib.contextmanager
    def open_stream(self, model="chat", *, headers=None, **fields):
        body = chat_body(model, stream=True, **fields)
        with self.http.stream("POST", "/v1/chat/completions", json=body, headers=headers) as reply:
            yield OpenStream(reply)
