"""From the rounds of a comparison to its figures and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from rich import box
from rich.table import Table

from bench.contenders import CACHE_AWARE, CONTENDERS, REFERENCE, SMG
from bench.stats import Spread, paired_ratio
from bench.workloads import Round, Workload

DIRECT = "direct"  # the rounds that went straight to the mock


@dataclass(frozen=True)
class AddedLatency:
    microseconds: float
    ratio: Spread | None  # to the reference's: lower is better


@dataclass(frozen=True)
class Figures:
    """One contender under one workload: medians over the rounds, and memory at its highest."""

    cpu_us: float  # per request or event
    work_per_cpu_ratio: Spread | None  # to the reference's: higher is better
    cache_aware_ratio: Spread | None  # the same, to vllm-router's default policy
    smg_ratio: Spread | None
    per_second: float
    core_share: float
    largest_rss_mb: float
    tree_pss_mb: float
    added_median: AddedLatency | None
    added_p99: AddedLatency | None


def summarise(
    rounds: Mapping[str, Sequence[Round]], reference: str = REFERENCE
) -> dict[str, Figures]:
    return {name: _figures(name, rounds, reference) for name in rounds if name != DIRECT}


def _figures(name: str, rounds: Mapping[str, Sequence[Round]], reference: str) -> Figures:
    # With several profiles a fastproxy runs once for each, and like is compared with like.
    _, _, profile = name.partition(" ")
    if f"{reference} {profile}" in rounds:
        reference = f"{reference} {profile}"
    own = rounds[name]
    costs = [one.cpu_us for one in own]

    def ratio_to(peer: str) -> Spread | None:
        return paired_ratio([one.cpu_us for one in rounds[peer]], costs) if peer in rounds else None

    medians = {each: [one.median_us for one in rounds[each]] for each in rounds}
    p99s = {each: [one.p99_us for one in rounds[each]] for each in rounds}
    return Figures(
        cpu_us=median(costs),
        work_per_cpu_ratio=ratio_to(reference),
        cache_aware_ratio=ratio_to(CACHE_AWARE),
        smg_ratio=ratio_to(SMG),
        per_second=median(one.count / one.seconds for one in own),
        core_share=median(one.cpu_seconds / one.seconds for one in own),
        largest_rss_mb=max(max(one.resident_bytes) for one in own) / 1e6,
        tree_pss_mb=max(one.proportional_bytes for one in own) / 1e6,
        added_median=_added_latency(name, medians, reference),
        added_p99=_added_latency(name, p99s, reference),
    )


def _added_latency(
    name: str, latencies: Mapping[str, Sequence[int]], reference: str
) -> AddedLatency | None:
    if DIRECT not in latencies:
        return None

    def added(contender: str) -> list[int]:
        pairs = zip(latencies[contender], latencies[DIRECT], strict=True)
        return [through - direct for through, direct in pairs]

    ratio = paired_ratio(added(name), added(reference)) if reference in latencies else None
    return AddedLatency(median(added(name)), ratio)


def table(workload: Workload, figures: Mapping[str, Figures], reference: str) -> Table:
    unit = "event" if workload.counts_events else "request"
    if workload.measures_latency:
        columns = ["added µs\nmedian", "ratio\n(quartiles)", "added µs\np99", "ratio\n(quartiles)"]
        notes = [f"Ratio: added latency over {reference}'s; lower is better."]
    else:
        against = "round robin" if reference == REFERENCE else reference
        columns = [
            f"CPU µs\n/{unit}",
            f"ratio to\n{against}",
            "ratio to\ncache_aware",
            "ratio to\nSMG",
        ]
        columns += [f"{unit}s\n/s", "core\nbusy", "RSS MB\nworker", "PSS MB\ntree"]
        notes = [f"Ratio: {unit}s per CPU-second over {reference}'s (quartiles); higher is better."]
    for name in figures:
        limit = CONTENDERS[name].max_connections if name in CONTENDERS else None
        if limit and limit < workload.connections:
            notes.append(f"{name} can't carry this load, and got {limit} connections.")

    grid = Table(
        title=workload.title,
        caption="\n".join(notes),
        title_justify="left",
        caption_justify="left",
        box=box.SIMPLE_HEAD,
        padding=0,
        show_edge=False,
        min_width=79,
    )
    grid.add_column(no_wrap=True)
    for column in columns:
        grid.add_column(column, justify="right", no_wrap=True)
    for name, row in figures.items():
        grid.add_row(name, *_cells(row))
    return grid


def _cells(row: Figures) -> list[str]:
    if row.added_median and row.added_p99:
        return [
            cell
            for added in (row.added_median, row.added_p99)
            for cell in (f"{added.microseconds:,.0f}", _ratio(added.ratio))
        ]
    return [
        f"{row.cpu_us:,.1f}",
        _ratio(row.work_per_cpu_ratio),
        *(_ratio(ratio).split()[0] for ratio in (row.cache_aware_ratio, row.smg_ratio)),
        f"{row.per_second:,.0f}",
        f"{row.core_share:.0%}",
        f"{row.largest_rss_mb:.0f}",
        f"{row.tree_pss_mb:.0f}",
    ]


def _ratio(ratio: Spread | None) -> str:
    if ratio is None:
        return "-"
    if ratio.median < 0.1:
        return f"1/{1 / ratio.median:.0f} ({1 / ratio.low:.0f}-{1 / ratio.high:.0f})"
    digits = 2 if ratio.median < 10 else 0
    return f"{ratio.median:.{digits}f} ({ratio.low:.{digits}f}-{ratio.high:.{digits}f})"
