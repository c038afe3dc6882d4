import { download } from "../api.js";
import { h, update } from "../dom.js";
import { button, card, empty, field, form, muted, select } from "../widgets.js";
import { budgetsCard } from "./budgets.js";
import { GROUPINGS, billTable, sortsOf } from "./spend-table.js";

const USAGE = "api/stats/usage";
const LINES_SHOWN = 50;
const EARLIER_MONTHS = 12;
const MONTH = /^[12]\d{3}-(0[1-9]|1[0-2])$/;
// An age, so that the gateway's clock and zone say which day it is, and not the browser's.
const TODAY = { from: "0s" };
const monthName = new Intl.DateTimeFormat("en-US", {
  month: "long",
  year: "numeric",
  timeZone: "UTC",
});

export function showSpend(page) {
  page.accept({
    by: GROUPINGS.map(({ name }) => name),
    sort: sortsOf(groupingIn(page.query)),
    order: ["asc", "desc"],
    period: new RegExp(`^today$|${MONTH.source}`),
    from: true,
    to: true,
  });
  const [bill, budgets] = [h("div"), h("div")];
  const periods = select("period", []);
  const dayInput = (name) => h("input", { name, type: "date", required: true });
  const [firstDay, lastDay] = [dayInput("from"), dayInput("to")];
  let selection = selectionIn(page.query);
  let today;
  let shown;

  function choose(changes) {
    page.remember(changes);
    selection = selectionIn(page.query);
    drawChoices();
    // An order that the new grouping lacks leaves the address.
    page.choose({ sort: page.query.get("sort") === selection.sort && selection.sort });
  }

  function sortBy(sort) {
    const isReversed = sort === selection.sort && selection.order === "desc";
    choose({ sort, order: isReversed && "asc" });
  }

  const chooseDays = () => choose({ period: null, from: firstDay.value, to: lastDay.value });

  async function load(read) {
    const asked = selection;
    today = (await read(USAGE, TODAY)).to;
    drawChoices();
    const [report, { budgets }] = await Promise.all([
      loadBill(read, asked),
      read("api/stats/budgets"),
    ]);
    return { selection: asked, report, budgets };
  }

  function drawChoices() {
    const choices = GROUPINGS.map((each) =>
      button(each.label, () => choose({ by: each.name }), {
        "aria-pressed": String(each === selection.grouping),
      }),
    );
    update(page.tools, h("div.segments", { role: "group", "aria-label": "Spend by" }, choices));
    update(periods, periodOptions(today, selection.period));
    if (periods.value !== selection.period) periods.value = selection.period;
  }

  function draw(loaded) {
    const { report } = loaded;
    const { grouping } = selection;
    // A refresh leaves a day that is being typed alone.
    if (selection !== shown?.selection || daysOf(report) !== daysOf(shown.report)) {
      [firstDay.value, lastDay.value] = [report.from, report.to];
    }
    shown = loaded;
    const content = report.usage.length
      ? [billTable(report, selection, sortBy), h("footer", button("Download CSV", save))]
      : empty("No requests on these days");
    const title = [`By ${grouping.label.toLowerCase()}`, muted(daysOf(report))];
    update(bill, card(title, content));
    update(budgets, budgetsCard(loaded.budgets));
  }

  function save() {
    const { from, to } = shown.report;
    const query = { ...queryOf(shown.selection), from, to, format: "csv" };
    const name = `spend-by-${shown.selection.grouping.name}-${from}-to-${to}.csv`;
    page.act("Download CSV", () => download(USAGE, query, name, page.shell.signal));
  }

  periods.onchange = () => {
    if (periods.value !== "days") return choose({ period: periods.value, from: null, to: null });
    chooseDays();
    firstDay.focus();
  };
  page.controls.append(
    form(
      "form.card.period",
      chooseDays,
      field("Period", periods),
      field("First day", firstDay),
      field("Last day", lastDay),
      h("button", "Show days"),
    ),
  );
  page.body.append(bill, budgets);
  drawChoices();
  page.watch(load, draw, 30_000);
}

const groupingIn = (query) =>
  GROUPINGS.find(({ name }) => name === query.get("by")) ?? GROUPINGS[0];

function selectionIn(query) {
  const grouping = groupingIn(query);
  return {
    grouping,
    sort: sortsOf(grouping).find((name) => name === query.get("sort")) ?? "cost_usd",
    order: query.get("order") === "asc" ? "asc" : "desc",
    ...periodIn(query),
  };
}

/** This month is the API's default, and has no name in the address. */
function periodIn(query) {
  const period = query.get("period");
  const bounds = [...query].filter(([name, value]) => ["from", "to"].includes(name) && value);
  if (bounds.length) return { period: "days", bounds: Object.fromEntries(bounds) };
  if (period === "today") return { period, bounds: TODAY };
  if (!MONTH.test(period)) return { period: "", bounds: {} };
  return { period, bounds: { from: `${period}-01`, to: endOfMonth(period) } };
}

/** The last day of `month`, or of the one so many before it. */
function endOfMonth(month, before = 0) {
  const [year, number] = month.split("-").map(Number);
  return new Date(Date.UTC(year, number - before, 0)).toISOString().slice(0, 10);
}

function periodOptions(today, chosen) {
  const earlier = Array.from({ length: today ? EARLIER_MONTHS : 0 }, (_, index) =>
    endOfMonth(today, index + 1).slice(0, 7),
  );
  const months = new Set([...earlier, chosen].filter((each) => MONTH.test(each)));
  return [
    ["today", "Today"],
    ["", "This month"],
    ...[...months].map((month) => [month, monthName.format(new Date(month))]),
    ["days", "Range of days"],
  ].map(([value, label]) => h("option", { value, "data-key": value }, label));
}

const daysOf = ({ from, to, timezone }) =>
  `${from === to ? from : `${from} to ${to}`}, in ${timezone}`;

const queryOf = ({ grouping, sort, order }) => ({
  group_by: grouping.groupBy ?? grouping.name,
  sort,
  order,
});

async function loadBill(read, selection) {
  const query = { ...queryOf(selection), ...selection.bounds, limit: LINES_SHOWN };
  const report = await read(USAGE, query);
  return selection.grouping.name === "project" ? withLabelledCosts(read, report) : report;
}

/** What names no project was not labelled either, so it is taken out of the sums that hold it. */
async function withLabelledCosts(read, report) {
  const { from, to, usage, rest, total } = report;
  const labelled = (line, unnamed) => {
    const drawn = Math.round(line.project_cost_usd * 1e9);
    const nanos = line.cost_nanos - drawn - (unnamed?.cost_nanos ?? 0);
    return { ...line, labelled_usd: Math.max(nanos, 0) / 1e9 };
  };
  const listed = usage.find((line) => !line.project);
  const inRest = rest && !listed ? (await read(USAGE, { from, to, project: "" })).total : null;
  return {
    ...report,
    usage: usage.map((line) => (line.project ? labelled(line) : line)),
    rest: rest && labelled(rest, inRest),
    total: labelled(total, listed ?? inRest),
  };
}
