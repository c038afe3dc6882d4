"""Putting what the cluster's other nodes have placed on this node's board."""

from collections.abc import Callable, Iterable, Mapping

import msgspec

from fastproxy.services.placement.report import Report
from fastproxy.state.engines import EngineCells

REPORT_KEPT_SECONDS = 3.0

_decode = msgspec.msgpack.Decoder(Report).decode


class Inbox:
    def __init__(self, node: str, remember_choice: Callable[[int, int], None]) -> None:
        self._node = node
        self._remember_choice = remember_choice
        self._reports: dict[tuple[str, int], tuple[float, Mapping[str, tuple[int, int]]]] = {}
        """By node and worker: when its last report came, and the loads in it."""

    def receive(self, message: bytes, engines: Mapping[str, EngineCells], now: float) -> None:
        try:
            report = _decode(message)
        except msgspec.DecodeError:
            return  # Anybody who can reach Redis can publish.
        if report.node == self._node:
            return
        for server, salt, hashes, new_tokens in report.blocks:
            if (engine := engines.get(server)) is None:
                continue
            if new_tokens is None:
                engine.cache.remove(hashes, salt)
            else:
                engine.cache.add(hashes, salt, new_tokens)
        for key, choice in report.choices.items():
            self._remember_choice(key, choice)
        sender, loads = (report.node, report.worker), report.loads
        _, before = self._reports.get(sender, (0, {}))
        self._reports[sender] = now, loads
        changed = (each for each in {*before, *loads} if before.get(each) != loads.get(each))
        self._post(changed, engines, now)

    def sweep(self, engines: Mapping[str, EngineCells], now: float) -> None:
        """Forgets workers that have fallen silent, and counts every server anew."""
        oldest = now - REPORT_KEPT_SECONDS
        self._reports = {sender: each for sender, each in self._reports.items() if each[0] > oldest}
        self._post(engines, engines, now)

    def _post(self, servers: Iterable[str], engines: Mapping[str, EngineCells], now: float) -> None:
        for server in servers:
            if (engine := engines.get(server)) is not None:
                loads = [each[server] for _, each in self._reports.values() if server in each]
                engine.note_other_nodes(sum(n for n, _ in loads), sum(n for _, n in loads))
                engine.post_status(now)
