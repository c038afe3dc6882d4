"""Asking a running fastproxy what its ledger and its metrics hold."""

import time

import httpx

from bench.command import BenchError
from bench.processes import ProcessTree, Server
from bench.profiles import UNUSED_MODEL
from fastproxy.state.datadir import DataDir, read_json

_WAIT_SECONDS = 60


class Control:
    def __init__(self, folder: DataDir) -> None:
        deadline = time.monotonic() + _WAIT_SECONDS
        while (gateway := read_json(folder.gateway)) is None:
            if time.monotonic() > deadline:
                raise BenchError("fastproxy did not announce its admin port")
            time.sleep(0.05)
        self.pid: int = gateway["children"]["control"]
        self._workers = [pid for name, pid in gateway["children"].items() if "worker" in name]
        self._http = httpx.Client(
            base_url=gateway["admin_url"],
            headers={"authorization": f"Bearer {gateway['local_token']}"},
            trust_env=False,
            timeout=_WAIT_SECONDS,
        )

    def workers_resident_bytes(self) -> list[int]:
        return [ProcessTree(pid).resident_bytes()[0] for pid in self._workers]

    def close(self) -> None:
        self._http.close()

    def get(self, path: str) -> httpx.Response:
        return self.request("GET", path, None)

    def post(self, path: str, body: object) -> httpx.Response:
        return self.request("POST", path, body)

    def request(self, method: str, path: str, body: object) -> httpx.Response:
        try:
            return self._http.request(method, path, json=body).raise_for_status()
        except httpx.HTTPError as error:
            raise BenchError(f"{path}: {error}") from None

    def samples(self, family: str, label: str = "") -> list[float]:
        """A metric's values, on the lines that have `label`, such as kind="cached"."""
        lines = self.get("/metrics").text.splitlines()
        found = (line for line in lines if line.startswith((f"{family}{{", f"{family} ")))
        return [float(line.rpartition(" ")[2]) for line in found if label in line]

    def catch_up(self) -> int:
        """Has control move the spool into the ledger, and says how many rows that holds."""
        counts = self.get("/api/stats/policy").json()
        return sum(count for count in counts.values() if isinstance(count, int))

    def check_rows(self, answered: int) -> None:
        """wrk abandons the requests that are open when it stops, so it counts fewer than ended."""
        # The workers' own counters, which do not pass through the ledger.
        ended, rows = int(sum(self.samples("fastproxy_requests_total"))), self.catch_up()
        if not answered <= ended == rows:
            raise BenchError(f"{answered} requests answered and {ended} ended, but {rows} rows")
        # A rule that matched would have spared the request those after it.
        models = self.get("/api/stats/models").json()["models"]
        if any(line["model"] == UNUSED_MODEL for line in models):
            raise BenchError("a rule matched that every request should pass over")

    def check_end_users(self) -> None:
        lines = self.get("/api/stats/usage?group_by=end_user&limit=2").json()["usage"]
        if not any(line["end_user"] for line in lines):
            raise BenchError("requests named end users, and the bill has none")


def control_of(server: Server) -> Control:
    """For one that was launched with the folder that it is served in."""
    return Control(DataDir(server.log.parent / "data"))
