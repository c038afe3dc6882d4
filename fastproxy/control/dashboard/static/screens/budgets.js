import { h } from "../dom.js";
import { dayAndMinute, percent, usd } from "../format.js";
import { badge, budgetBar, card, empty, muted, table } from "../widgets.js";

const SOME_END_USERS = "Of each principal's end users, only those who spent most are listed.";
const COLUMNS = [
  ["Budget", owner, ".name"],
  [
    "Spent",
    (budget) => [usd(budget.spent_usd), h("small.muted", `of ${usd(budget.max_usd)}`)],
    ".number",
  ],
  ["Left", (budget) => usd(budget.remaining_usd), ".number.wide"],
  ["Used", (budget) => percent(budget.used_ratio), ".number.wide"],
  ["", (budget) => budgetBar("Used", budget.used_ratio, 1), ".share.wide"],
  ["At this rate", outlook],
  ["Resets", (budget) => dayAndMinute(budget.resets_at), ".wide"],
];

export function budgetsCard(budgets) {
  if (!budgets.length) {
    const hint = "The gateway, a project, a principal and its end users can each have one.";
    return card("Budgets", empty("No budgets", hint));
  }
  const fullestFirst = budgets.toSorted((a, b) => b.used_ratio - a.used_ratio);
  return card(
    ["Budgets", muted("as of now, with times in your zone")],
    h("div.amounts", table("Budgets", COLUMNS, fullestFirst)),
    budgets.some(({ kind, name }) => kind === "end_user" && name) && h("p.cut", SOME_END_USERS),
  );
}

function owner({ kind, name, principal, period }) {
  const title = name ?? (kind === "gateway" ? "The gateway" : "Each end user");
  const scope = `${period}, ${kind === "end_user" ? `end user of ${principal}` : kind}`;
  return [h("span", { title }, title), h("small.muted", { title: scope }, scope)];
}

function outlook({ remaining_usd: left, runs_out_at: runsOut }) {
  if (!left) return badge("used up", "bad");
  if (!runsOut) return muted("lasts");
  return [badge("runs out", "warn"), h("small", dayAndMinute(runsOut))];
}
