import { chartCard } from "../chart.js";
import { h, update } from "../dom.js";
import {
  NO_PRICE,
  compact,
  count,
  duration,
  hasNoPrice,
  percent,
  spendOf,
  usd,
} from "../format.js";
import {
  RESULT_TONES,
  bar,
  budgetBar,
  button,
  card,
  clusterTrouble,
  empty,
  figure,
  muted,
  notice,
  table,
} from "../widgets.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
const MODELS_SHOWN = 8;
const WHOLE_TICKS = Array.from({ length: 10 }, (_, power) =>
  [1, 2, 5].map((n) => n * 10 ** power),
).flat();
const RANGES = [
  { name: "5m", label: "5 min", isLocal: true, load: (read) => loadMinutes(read, 5) },
  { name: "1h", label: "1 hour", isLocal: true, load: (read) => loadMinutes(read, 60) },
  { name: "24h", label: "24 hours", load: (read) => loadHours(read, 24) },
  { name: "7d", label: "7 days", load: (read) => loadHours(read, 7 * 24) },
  { name: "30d", label: "30 days", load: (read) => loadHours(read, 30 * 24) },
];
const FIRST_OF_TOTALS = RANGES.find(({ isLocal }) => !isLocal);
const LOCAL_RANGE =
  "This range shows this node alone. The last minute's count, today's spend and the budget cover every node, as do the ranges from 24 hours up.";

export function showOverview(page) {
  page.accept({ range: RANGES.map(({ name }) => name) });
  const [warning, figures, breakdowns] = [h("div"), h("div.figures"), h("div.breakdowns")];
  const charts = makeCharts(page.signal);
  const chartRow = h(
    "div.charts",
    { hidden: true },
    Object.values(charts).map((chart) => chart.node),
  );
  page.body.append(warning, figures, chartRow, breakdowns);
  const { project, is_cluster: isCluster } = page.me;
  let range =
    RANGES.find(({ name }) => name === page.query.get("range")) ??
    (isCluster ? FIRST_OF_TOTALS : RANGES[0]);

  async function load(read) {
    const [stats, bill, status, projectBudgets, fleet] = await Promise.all([
      range.load(read),
      read("api/stats/usage"),
      read("admin/status"),
      project ? loadProjectBudgets(read) : [],
      isCluster && page.may("fleet") ? read("admin/fleet") : {},
    ]);
    const today = bill.usage.find(({ day }) => day === bill.to) ?? { cost_usd: 0 };
    const month = bill.total;
    return { ...stats, today, month, status, project, projectBudgets, cluster: fleet.cluster };
  }

  function choose(chosen) {
    range = chosen;
    drawRanges();
    page.choose({ range: range.name });
  }

  function drawRanges() {
    const choices = RANGES.map((each) =>
      button([each.label, isCluster && each.isLocal && " · this node"], () => choose(each), {
        "aria-pressed": String(each === range),
      }),
    );
    update(page.tools, h("div.segments", { role: "group", "aria-label": "Range" }, choices));
  }

  function draw(stats) {
    if (stats.truncated && !page.query.has("range")) return choose(FIRST_OF_TOTALS);
    const cut = `This range is too busy to read whole, so these are its newest ${count(stats.total.requests)} requests. The ranges from 24 hours up count every one.`;
    update(
      warning,
      clusterTrouble(stats.cluster),
      isCluster && range.isLocal && notice("info", LOCAL_RANGE),
      stats.truncated && notice("warn", cut),
      stats.status.rows_lost > 0 &&
        notice("warn", `Rows lost since the start, and missing here: ${stats.status.rows_lost}.`),
    );
    update(figures, headlines(stats), turnedAway(stats.status, isCluster));
    chartRow.hidden = !stats.total.requests;
    if (chartRow.hidden) {
      update(
        breakdowns,
        h(
          "section.card.whole",
          empty(
            "No requests in this range",
            "Send one through the gateway, or choose a longer range.",
          ),
        ),
        budgetCard(stats),
      );
    } else {
      drawCharts(charts, stats);
      update(breakdowns, modelsCard(stats, range), resultsCard(stats), budgetCard(stats));
    }
  }

  drawRanges();
  page.watch(load, draw, 3000);
}

async function loadProjectBudgets(read) {
  return (await read("api/stats/budgets")).budgets.filter(({ kind }) => kind === "project");
}

async function loadMinutes(read, minutes) {
  const [recent, overview] = await Promise.all([
    read("api/stats/recent", { minutes }),
    read("api/stats/overview", { from: "1h" }),
  ]);
  return {
    ...recent,
    overview,
    series: recent.series.map((point) => ({ ...point, time: Date.parse(point.time) / 1000 })),
  };
}

/** In the shape that `loadMinutes` gives. */
async function loadHours(read, hours) {
  const from = (Math.floor(Date.now() / 1000 / HOUR) - hours + 1) * HOUR;
  const [overview, spend, results, { models }] = await Promise.all(
    ["overview", "budget-series", "policy", "models"].map((report) =>
      read(`api/stats/${report}`, { from }),
    ),
  );
  const busyHours = new Map(spend.series.map((point) => [Date.parse(point.hour) / 1000, point]));
  const sum = (name) => models.reduce((total, line) => total + line[name], 0);
  const times = Array.from({ length: hours }, (_, index) => from + index * HOUR);
  return {
    ...spend,
    overview,
    results,
    models,
    step_seconds: HOUR,
    series: times.map((time) => ({
      time,
      requests: 0,
      errors: 0,
      cost_usd: 0,
      ...busyHours.get(time),
    })),
    total: {
      requests: overview.total_requests,
      errors: overview.error_count,
      failed_attempts: sum("failed_attempts"),
      unpriced_requests: sum("unpriced_requests"),
      cache_hit_rate: overview.cache_hit_rate,
      p95_latency_ms: overview.p95_latency_ms,
      cost_usd: spend.series.at(-1)?.cumulative_cost_usd ?? 0,
    },
  };
}

function headlines({ total, overview, today }) {
  return [
    figure(
      "Requests",
      count(total.requests),
      `${count(overview.requests_per_minute)} in the last minute`,
    ),
    figure(
      "Rejected",
      percent(total.requests ? total.errors / total.requests : null),
      `${count(total.errors)} refused or failed`,
    ),
    figure("p95 latency", duration(total.p95_latency_ms), "to the answer's end"),
    figure(
      "Cache hits",
      percent(total.requests ? total.cache_hit_rate : null),
      "exact and semantic",
    ),
    figure("Spend", spendOf(total), [`${spendOf(today)} today`, unpriced(total)]),
  ];
}

const unpriced = (line) =>
  line.unpriced_requests > 0 &&
  !hasNoPrice(line) &&
  h("small.remark", `${count(line.unpriced_requests)} with ${NO_PRICE}`);

/** These leave no row, so they are in no range. A team admin is not told of them. */
function turnedAway({ unauthenticated, shed }, isCluster) {
  const since = `since ${isCluster ? "this node" : "the gateway"} started`;
  return [
    unauthenticated != null && figure("Wrong or no key", count(unauthenticated), since),
    shed > 0 && figure("Shed for lack of CPU", count(shed), since),
  ];
}

function makeCharts(signal) {
  const series = (label, tone, shape) => ({ label, tone, shape });
  return {
    traffic: chartCard(
      "Traffic",
      [series("Requests", "info", "bars"), series("Rejected", "bad", "bars")],
      {
        format: count,
        tick: compact,
        ticksAt: WHOLE_TICKS,
        signal,
      },
    ),
    latency: chartCard(
      "Latency",
      [series("p95", "violet", "area"), series("p50", "info", "line")],
      { format: duration, signal },
    ),
    spend: chartCard(
      "Spend",
      [series("Spent", "good", "area"), series("Budget, spread evenly", "muted", "dashes")],
      {
        format: usd,
        tick: (value) => (value < 10 ? usd(value) : `$${compact(value)}`),
        signal,
      },
    ),
  };
}

function drawCharts(charts, stats) {
  const { series, step_seconds: step } = stats;
  const column = (name) => series.map((point) => point[name] ?? null);
  const times = column("time");
  const perStep = { 60: "minute", [HOUR]: "hour" }[step] ?? `${step} s`;
  const dailyBudget = Math.min(
    stats.daily_max_usd ?? Infinity,
    (stats.monthly_max_usd ?? Infinity) / 30,
  );
  const pace = times.map((_, index) =>
    dailyBudget === Infinity ? null : (dailyBudget * (index + 1) * step) / DAY,
  );
  let spent = 0;
  charts.traffic.draw(
    times,
    [column("requests"), column("errors")],
    step,
    `requests per ${perStep}`,
  );
  charts.latency.draw(
    times,
    [column("p95_latency_ms"), column("p50_latency_ms")],
    step,
    "of answered requests",
  );
  charts.spend.draw(
    times,
    [column("cost_usd").map((cost) => (spent += cost)), pace],
    step,
    stats.total.unpriced_requests ? "running total of what has a price" : "running total",
  );
}

function modelsCard({ models }, range) {
  const busiest = models.filter((line) => line.model).sort((a, b) => b.requests - a.requests);
  const link = ({ model }) =>
    h("a", { href: `#/requests?${new URLSearchParams({ model })}` }, model);
  const columns = [
    ["Model", link, ".name"],
    ["Requests", (line) => count(line.requests), ".number"],
    ["p95", (line) => duration(line.p95_latency_ms), ".number"],
    ["Spend", (line) => [spendOf(line), unpriced(line)], ".number"],
  ];
  if (!busiest.length) return card("Busiest models", empty("No request reached a model"));
  return card(
    "Busiest models",
    h(
      "div.amounts",
      table("Busiest models", columns, busiest.slice(0, MODELS_SHOWN), (line) => ({
        "data-key": line.model,
      })),
    ),
    busiest.length > MODELS_SHOWN && modelsLeftOut(busiest, range),
  );
}

/** The model that cost most may have had few requests, and so be missing from the list. */
function modelsLeftOut(models, range) {
  const dearest = models.reduce((most, line) => (line.cost_usd > most.cost_usd ? line : most));
  const href = `#/spend?${new URLSearchParams({ by: "model", from: range.name })}`;
  return h(
    "p.cut",
    `These are ${MODELS_SHOWN} of ${count(models.length)} models. `,
    dearest.cost_usd > 0 && [h("b", dearest.model), ` cost most: ${usd(dearest.cost_usd)}. `],
    h("a", { href }, "See spend by model"),
  );
}

function resultsCard({ results, total }) {
  const lines = Object.entries(RESULT_TONES).map(([result, tone]) => [
    h("a", { href: `#/requests?result=${result}` }, result),
    bar(result, results[result], total.requests, tone),
    h("span.number", count(results[result])),
  ]);
  const retries = h(
    "p.cut",
    `Attempts that gave no answer: ${count(total.failed_attempts)}. `,
    h("a", { href: "#/requests?retried=true" }, "See what was retried"),
  );
  return card("Results", h("div.results", lines), total.failed_attempts > 0 && retries);
}

function budgetCard(stats) {
  function line(period, total, drawn, limit) {
    const [spent, hasLimit] = [drawn ?? total.cost_usd, limit != null];
    const amounts = h(
      "span",
      h("b", hasLimit ? usd(spent) : spendOf(total)),
      muted(hasLimit ? ` of ${usd(limit)}` : ", no limit"),
      hasLimit && hasNoPrice(total) ? muted(`, and some with ${NO_PRICE}`) : unpriced(total),
    );
    return h("div.budget", h("span", period), amounts, hasLimit && budgetBar(period, spent, limit));
  }
  // A project's spend includes requests that were only labelled, which its budget leaves out.
  const drawn = (period) => stats.projectBudgets.find((each) => each.period === period)?.spent_usd;
  return card(
    [stats.project ? `Budget of ${stats.project}` : "Budget", muted(`days in ${stats.timezone}`)],
    line("Today", stats.today, drawn("daily"), stats.daily_max_usd),
    line("This month", stats.month, drawn("monthly"), stats.monthly_max_usd),
    h("p.cut", h("a", { href: "#/spend" }, "See who spent it, and every budget")),
  );
}
