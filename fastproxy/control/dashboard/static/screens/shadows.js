import { h } from "../dom.js";
import { cost, count, duration, percent } from "../format.js";
import { card, empty, muted, notice, table } from "../widgets.js";

const mean = (tokens) => count(tokens && Math.round(tokens));

export function shadowCards({ shadows, truncated, dropped }, isCluster) {
  const scope = `the last 24 hours${isCluster ? ", this node only" : ""}`;
  const hint = ["A frontend model's ", h("code", "shadow"), " copies requests to another model."];
  return [
    truncated && notice("warn", "There are too many shadows to read, so these are the newest."),
    dropped > 0 && notice("warn", `Shadows dropped since the start: ${count(dropped)}.`),
    shadows.length
      ? shadows.map((pairs) => comparison(pairs, scope))
      : card(["Shadows", muted(scope)], empty("No shadows", hint)),
  ];
}

function comparison(pairs, scope) {
  const measures = [
    ["Model", (_, model) => model],
    ["Failures", (side) => [percent(side.failure_rate), muted(` (${count(side.failures)})`)]],
    ["Median latency", (side) => duration(side.p50_latency_ms)],
    ["Median first token", (side) => duration(side.p50_ttft_ms)],
    ["Mean tokens", (side) => `${mean(side.prompt_tokens)} → ${mean(side.completion_tokens)}`],
    ["Cost a request", (side) => (pairs.both_answered ? cost(side.cost_per_request_usd) : null)],
  ];
  const columns = [
    [`Pairs: ${count(pairs.pairs)}`, ([name]) => name],
    ["Original", ([, of]) => of(pairs.primary, pairs.model), ".number"],
    ["Shadow", ([, of]) => of(pairs.shadow, pairs.target), ".number"],
  ];
  const [title, ratio] = [`Shadow of ${pairs.requested_model}`, pairs.p50_latency_ratio];
  return card(
    [title, muted(scope)],
    h("div.sides", table(title, columns, measures)),
    h(
      "p.cut",
      `All but failures are of the pairs in which both answered: ${count(pairs.both_answered)}.`,
      ratio != null && ` In the median pair, the shadow took ${ratio} times as long.`,
    ),
  );
}
