"""Runs a gateway through seeded faults, prints what was seen, and fails naming what broke."""

import asyncio
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer

from bench import command
from bench.command import BenchError
from bench.faults.gateway import MAX_RESPONSE_BYTES, NARROW_SECONDS, UPSTREAM_PORTS, Gateway
from bench.faults.trial import Trial
from bench.faults.upstream import Upstream
from bench.faults.verdicts import MIB


async def _run(seconds: int, seed: int, folder: Path) -> dict[str, Any]:
    upstream = Upstream(seed)
    await upstream.listen(UPSTREAM_PORTS)
    gateway = Gateway(upstream.urls, folder)
    try:
        await gateway.start()
        return await Trial(gateway, upstream, seed).run(seconds)
    finally:
        upstream.close()
        await asyncio.to_thread(gateway.stop)


def _print(found: dict[str, Any]) -> None:
    say = command.results.print
    for name, value in found.items():
        if isinstance(value, dict):
            counts = ", ".join(f"{kind} {count:,}" for kind, count in sorted(value.items()))
            say(f"{name.replace('_', ' ')}: {counts}")
        elif isinstance(value, int):
            say(f"{name.replace('_', ' ')}: {value:,}")
    floods, backups = found["floods"], found["backup_seconds"]
    slowest = max(flood.slowest for flood in floods)
    say(f"floods: {len(floods)}; meanwhile a {NARROW_SECONDS} s answer took up to {slowest:.2f} s")
    say(f"backups restored: {len(backups)}; taking one took up to {max(backups):.1f} s")
    say(f"stalled readers, with max_response_bytes at {MAX_RESPONSE_BYTES / MIB:.0f} MiB:")
    for stall in found["stalls"]:
        fate = "dropped" if stall.was_dropped else "not yet dropped"
        say(f"  {stall.kind}: {stall.memory / MIB:+.1f} MiB, {fate} after {stall.waited:.0f} s")
    before, after = found["before"], found["after"]
    say("after warm-up, and at the end:")
    for name, old in before.processes.items():
        new = after.processes[name]
        say(
            f"  {name}: {old.memory / MIB:.1f} and {new.memory / MIB:.1f} MiB, "
            f"{old.descriptors} and {new.descriptors} descriptors"
        )
    say(f"spend in nano-dollars: {after.enforced_nanos:,} enforced, {after.billed_nanos:,} billed")
    enforced = sum(each.enforced_nanos for each in after.end_users.values())
    billed = sum(each.billed_nanos for each in after.end_users.values())
    say(f"of that, {len(after.end_users)} end users': {enforced:,} enforced, {billed:,} billed")
    invoice = found["invoice"]
    say(
        f"the provider's invoice: {invoice.invoiced_nanos:,}; "
        f"the ledger: {invoice.billed_nanos:,}, or {invoice.share:.2%} of it"
    )
    say("the ledger less the invoice, by what befell the request:")
    for cause, gap in invoice.gaps.items():
        say(f"  {cause}: {gap:+,} ({gap / max(invoice.invoiced_nanos, 1):+.2%})")


def main(
    seconds: Annotated[int, typer.Option(min=45, help="Of load. Drops need 250.")] = 600,
    seed: Annotated[int, typer.Option(help="Fixes the requests, faults and times of kills.")] = 1,
    json: Annotated[Path | None, typer.Option(help="Also write the results here.")] = None,
) -> None:
    """Inject faults under mixed load. Fails if anything is wrong, lost or leaked."""
    command.check_writable(json)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        found = asyncio.run(_run(seconds, seed, Path(folder)))
    _print(found)
    command.write_json(json, {"seconds": seconds, "seed": seed} | found)
    if found["broken"]:
        raise BenchError("\n- ".join(["the gateway broke its promises:", *found["broken"]]))
    command.results.print("nothing broke")


if __name__ == "__main__":
    command.run(main)
