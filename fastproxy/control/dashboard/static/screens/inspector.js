import { openDialog } from "../dialogs.js";
import { h } from "../dom.js";
import { cost, count, duration, moment, usd } from "../format.js";
import { badge, facts, muted, notice, resultBadge } from "../widgets.js";

export const resultBadges = (row) => [
  resultBadge(row.result),
  row.retried && [" ", badge("retried", "warn")],
];

export function inspect(signal, row) {
  const section = (title, content) => h("section", h("h3", title), content);
  return openDialog(
    signal,
    "drawer",
    "Request",
    h("button.close", { autofocus: true }, "Close"),
    h("p", resultBadges(row), " ", h("code", row.id)),
    row.error && failure(row),
    facts({
      Ended: moment(row.time),
      Endpoint: row.endpoint,
      "Shadow of": row.shadow_of,
      Status: row.status,
      "Stop reason": row.stop_reason,
    }),
    section(
      "Route",
      facts({
        "Asked for": row.requested_model,
        "Decided by": row.route ? h("code", row.route) : "refused before routing",
        Tag: row.tag,
        Task: row.task_type,
        Model: row.model && [row.model, row.tier && muted(` tier ${row.tier}`)],
        Address: row.endpoint_address,
        Cache: row.cache,
        Hooks: row.hooks.map((it) => `${it.hook}: ${it.method} ${it.outcome}`).join(", ") || null,
        Configuration: `version ${row.snapshot_version}`,
      }),
    ),
    section(
      "Attempts",
      row.attempt_trail.length
        ? h("ol.attempts", row.attempt_trail.map(attempt))
        : muted("No provider was called."),
    ),
    section(
      "Caller",
      facts({
        Principal: row.principal ?? "anonymous",
        "End user": row.end_user,
        Key: row.key_id,
        Project: row.project,
        Session: row.session,
        Tool: row.tool,
      }),
    ),
    section(
      "Usage",
      facts({
        Prompt: [
          `${count(row.prompt_tokens)} tokens`,
          row.cached_tokens > 0 && muted(` ${count(row.cached_tokens)} cached`),
        ],
        Completion: [
          `${count(row.completion_tokens)} tokens`,
          row.usage_estimated && muted(" estimated"),
        ],
        Cost: [
          cost(row.real_cost_usd, row.usage_estimated),
          row.estimated_cost_usd != null && muted(` expected ${usd(row.estimated_cost_usd)}`),
          row.hedge_cost_usd > 0 && muted(`, with ${usd(row.hedge_cost_usd)} for the hedge`),
        ],
        Latency: duration(row.latency_ms),
        "First token": row.ttft_ms && duration(row.ttft_ms),
      }),
    ),
    row.other_charges.length > 0 &&
      section("Other charges", [
        h("ul.charges", row.other_charges.map(charge)),
        h("p.cut", "These attempts did not answer, but were charged. The cost includes them."),
      ]),
  );
}

function failure({ status, error, error_message: message, error_param: param, attempt_trail }) {
  const upstream = attempt_trail.findLast((each) => each.error === error);
  const field = param && ["Parameter: ", h("code", param)];
  const lines = [message, field, upstream && causeOf(upstream)];
  return notice(
    "bad",
    h("strong", `${status} ${error}`),
    lines.map((line) => line && ["\n", line]),
  );
}

function causeOf({ upstream_code: code, upstream_param: param }) {
  if (!code && !param) return null;
  const about = param && [" about ", h("code", param)];
  return ["The provider's error: ", code && h("code", code), about];
}

function charge({ model, provider, prompt_tokens, completion_tokens, cost_usd }) {
  const tokens = `${count(prompt_tokens)} → ${count(completion_tokens)} tokens`;
  return h(
    "li",
    h("span", model, muted(` on ${provider}, ${tokens}`)),
    h("span.number", cost(cost_usd)),
  );
}

function attempt(tried) {
  const { model, provider, status, error } = tried;
  const outcome = [status, error].filter(Boolean).join(" ");
  return h(
    "li",
    h("span", model, muted(` on ${provider}`)),
    badge(outcome, error === "hedge_lost" ? "plain" : error ? "bad" : "good"),
    causeOf(tried) && h("p.muted", causeOf(tried)),
  );
}
