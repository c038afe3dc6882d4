import { h, update } from "../dom.js";
import { clockOrMoment, cost, count, duration } from "../format.js";
import { cursorOf, pager } from "../paging.js";
import {
  RESULT_TONES,
  badge,
  button,
  empty,
  field,
  form,
  muted,
  select,
  table,
} from "../widgets.js";
import { inspect, resultBadges } from "./inspector.js";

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
  error: "Error code",
  id: "Request id",
};
const DAY_FILTERS = { from: "First day", to: "Last day" };
const FILTERS = {
  result: Object.keys(RESULT_TONES),
  retried: ["true"],
  ...Object.fromEntries(Object.keys({ ...TEXT_FILTERS, ...DAY_FILTERS }).map((it) => [it, true])),
};
/** The API's own `model` and `provider` would hide a request that another one took over. */
const API_NAMES = { model: "tried_model", provider: "tried_provider" };
const DAY = /^\d{4}-\d\d-\d\d$/;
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
  ["Result", (row) => [resultBadges(row), row.status >= 400 && muted(` ${row.status}`)], ".text"],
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
  ["Cost", (row) => cost(row.real_cost_usd, row.usage_estimated), ".number"],
];

export function showRequests(page) {
  page.accept({ ...FILTERS, before: true, open: true });
  const list = h("section.card.requests");
  const filtersGiven = () => [...page.query].filter(([name]) => name in FILTERS);
  let wanted = page.query.get("open");
  let shown = [];
  let node;

  function choose(changes) {
    page.choose(changes);
    drawTools();
  }

  async function load(read) {
    if (page.me.is_cluster && page.may("fleet")) node ??= (await read("admin/fleet")).cluster.node;
    const query = Object.fromEntries(
      filtersGiven().map(([name, value]) => [API_NAMES[name] ?? name, value]),
    );
    const rowsOf = async (asked) => (await read("api/stats/requests", asked)).requests;
    return Promise.all([
      rowsOf({ ...query, to: cursorOf(page) ?? query.to, limit: PAGE_ROWS + 1 }),
      wanted && rowsOf({ id: wanted, limit: 1 }),
    ]);
  }

  function drawTools() {
    const isPaused = page.query.has("before");
    update(
      page.tools,
      h("span", page.me.is_cluster && badge(`this node only${node ? `: ${node}` : ""}`, "info")),
      h("span", isPaused && badge("paused")),
      button(isPaused ? "Resume" : "Pause", () => choose({ before: !isPaused && afterNewest() })),
    );
  }

  function draw([rows, named]) {
    shown = rows.slice(0, PAGE_ROWS);
    drawTools();
    const attributes = (row) => ({
      class: "clickable",
      "data-key": row.id,
      onclick: () => void open(row),
    });
    update(
      list,
      shown.length ? table("Requests", COLUMNS, shown, attributes) : nothingFound(filtersGiven()),
      pager(page, rows.length > PAGE_ROWS && shown.at(-1).time),
    );
    if (named?.length) open(named[0]);
    else if (named) page.reject(`open=${wanted}`, "no request with that id is kept here");
    wanted = null;
  }

  async function open(row) {
    page.remember({ open: row.id });
    await inspect(page.signal, row);
    page.remember({ open: null });
  }

  function afterNewest() {
    if (shown.length) return new Date(Date.parse(shown[0].time) + 1).toISOString();
    return page.query.get("to") ?? new Date().toISOString();
  }

  page.controls.append(filterForm(page, choose));
  page.body.append(list);
  drawTools();
  page.watch(load, draw, 2000);
}

function filterForm({ query, me }, choose) {
  function filter(values) {
    const given = Object.keys(FILTERS).map((name) => [name, values[name]?.trim()]);
    choose({ ...Object.fromEntries(given), before: null });
  }

  function clear() {
    for (const control of filters.querySelectorAll("input, select")) control.value = "";
    filter({});
  }

  function input([name, label]) {
    const value = query.get(name);
    // A date's input would show an age or a time as blank, though it applies.
    const type = name in DAY_FILTERS && (!value || DAY.test(value)) ? "date" : "text";
    return field(label, h("input", { name, type, value, autocapitalize: "off" }));
  }

  const choice = (name, options) => select(name, [["", "Any"], ...options], query.get(name));
  const filters = form(
    "form.card.filters",
    filter,
    field("Result", choice("result", FILTERS.result)),
    field("Attempts", choice("retried", [["true", "retried"]])),
    Object.entries({ ...TEXT_FILTERS, ...DAY_FILTERS })
      .filter(([name]) => name !== "project" || !me.project)
      .map(input),
    h("div.tools", h("button.primary", "Filter"), button("Clear", clear)),
  );
  filters.onchange = ({ target }) => void (target.matches("select") && filters.requestSubmit());
  return filters;
}

function nothingFound(filters) {
  if (!filters.length) return empty("No requests yet", "Each one shows here once it ends.");
  const given = filters.map(([name, value]) => `${name} “${value}”`).join(" and ");
  const hasDays = filters.some(([name]) => name === "from");
  return empty(
    "No request matches",
    `None has ${given}. A filter must match a whole value.`,
    hasDays && " Old requests are deleted long before their spend is.",
  );
}
