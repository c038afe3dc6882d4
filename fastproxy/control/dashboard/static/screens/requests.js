import { get } from "../api.js";
import { h, update } from "../dom.js";
import { clockOrMoment, cost, count, duration } from "../format.js";
import {
  RESULT_TONES,
  badge,
  button,
  empty,
  field,
  form,
  muted,
  resultBadge,
  select,
  table,
} from "../widgets.js";
import { inspect } from "./inspector.js";

const PAGE_ROWS = 50;
const TEXT_FILTERS = {
  model: "Model",
  provider: "Provider",
  principal: "Principal",
  project: "Project",
  end_user: "End user",
  key_id: "Key id",
  tag: "Tag",
  session: "Session",
  id: "Request id",
};
const DAY_FILTERS = { from: "First day", to: "Last day" };
const FILTERS = ["result", ...Object.keys({ ...TEXT_FILTERS, ...DAY_FILTERS })];
const COLUMNS = [
  [
    "Time",
    (row) =>
      h(
        "button.link",
        { type: "button", "aria-label": `Inspect ${row.id}` },
        clockOrMoment(row.time),
      ),
  ],
  ["Result", (row) => [resultBadge(row.result), row.status >= 400 && muted(` ${row.status}`)]],
  [
    "Caller",
    (row) => [row.principal, row.project].filter(Boolean).join(" · ") || null,
    ".name.wide",
  ],
  ["Asked for", (row) => row.requested_model, ".name.wide"],
  [
    "Route",
    (row) => row.route && [h("code", row.route), row.tag && muted(` ${row.tag}`)],
    ".name.wide",
  ],
  [
    "Model",
    (row) => row.model && [row.model, row.provider && h("span.muted.wide", ` on ${row.provider}`)],
    ".name",
  ],
  [
    "Tokens",
    (row) => `${count(row.prompt_tokens)} → ${count(row.completion_tokens)}`,
    ".number.wide",
  ],
  ["Latency", (row) => duration(row.latency_ms), ".number.wide"],
  ["Cost", (row) => cost(row.real_cost_usd, row.usage_estimated), ".number.wide"],
];

export function showRequests(page) {
  const list = h("section.card.requests");
  // The `to` of each page turned to. While there is one, the list stands still.
  let cursors = [];
  let shown = [];
  let cluster;

  function filter(values) {
    page.remember(
      Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()])),
    );
    turnTo([]);
  }

  function turnTo(wanted) {
    cursors = wanted;
    refresh();
  }

  function clear() {
    for (const control of filters.querySelectorAll("input, select")) control.value = "";
    filter({});
  }

  async function load() {
    if (cluster === undefined && page.may("fleet"))
      cluster = (await get("admin/fleet")).cluster ?? null;
    const query = new URLSearchParams([...page.query].filter(([name]) => FILTERS.includes(name)));
    if (cursors.length) query.set("to", cursors.at(-1));
    query.set("limit", PAGE_ROWS + 1);
    return (await get("api/stats/requests", query)).requests;
  }

  function draw(rows) {
    shown = rows.slice(0, PAGE_ROWS);
    const isLive = !cursors.length;
    update(
      page.tools,
      cluster && badge(`this node only: ${cluster.node}`, "info"),
      isLive ? h("span.key.good", "Live") : h("span.key.muted", "Paused"),
      button(isLive ? "Pause" : "Resume", () => turnTo(isLive ? [justAfterNewest()] : [])),
    );
    if (!shown.length) return update(list, nothingFound(page.query));
    const older = () => turnTo([...cursors, shown.at(-1).time]);
    update(
      list,
      table("Requests", COLUMNS, shown, (row) => ({
        class: "clickable",
        "data-key": row.id,
        onclick: () => inspect(row),
      })),
      h(
        "footer",
        button("Newer", () => turnTo(cursors.slice(0, -1)), { disabled: isLive }),
        button("Older", older, { disabled: rows.length <= PAGE_ROWS }),
      ),
    );
  }

  function justAfterNewest() {
    if (shown.length) return new Date(Date.parse(shown[0].time) + 1).toISOString();
    return page.query.get("to") ?? new Date().toISOString();
  }

  const results = select(
    "result",
    [["", "Any"], ...Object.keys(RESULT_TONES)],
    page.query.get("result"),
  );
  const textFilters = Object.entries(TEXT_FILTERS).filter(
    ([name]) => name !== "project" || !page.me.project,
  );
  const filters = form(
    "form.card.filters",
    filter,
    field("Result", results),
    textFilters.map(([name, label]) =>
      field(label, h("input", { name, value: page.query.get(name), autocapitalize: "off" })),
    ),
    Object.entries(DAY_FILTERS).map(([name, label]) =>
      field(label, h("input", { name, type: "date", value: page.query.get(name) })),
    ),
    h("div.tools", h("button.primary", "Filter"), button("Clear", clear)),
  );
  results.onchange = () => filters.requestSubmit();
  page.body.append(filters, list);
  const refresh = page.watch(load, draw, 2000);
}

function nothingFound(query) {
  const expiry = query.has("from") && " Old requests are deleted long before their spend is.";
  if (query.size) return empty("No request matches", "A filter must match a whole value.", expiry);
  return empty("No requests yet", "Each one shows here once it ends.");
}
