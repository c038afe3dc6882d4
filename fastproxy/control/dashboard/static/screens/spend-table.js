import { h } from "../dom.js";
import { NO_PRICE, cost, count, hasNoPrice, usd } from "../format.js";
import { bar, muted, table } from "../widgets.js";

export const GROUPINGS = [
  { name: "principal", label: "Principal", unnamed: "Anonymous" },
  { name: "project", label: "Project", unnamed: "No project" },
  { name: "end_user", label: "End user", unnamed: "No end user" },
  { name: "key_id", label: "Key", unnamed: "No minted key", groupBy: "key_id,principal" },
  { name: "model", label: "Model", unnamed: "No model" },
  { name: "tag", label: "Tag", unnamed: "No tag" },
];
const DIRECTIONS = { asc: "ascending", desc: "descending" };

/** An amount is `[heading, cell, classes, sort]`, where `sort` is the API's name for it. */
function amountsOf(grouping) {
  const counted = (heading, name, classes) => [heading, (line) => count(line[name]), classes, name];
  const part = (name) => (line) =>
    line.project === null || hasNoPrice(line) ? null : usd(line[name]);
  const isProject = grouping.name === "project";
  const parts = [
    ["On its budget", part("project_cost_usd"), ".number", "project_cost_usd"],
    ["Only labelled", part("labelled_usd"), ".number"],
  ];
  return [
    counted("Requests", "requests", isProject ? ".number.wide" : ".number"),
    counted("Rejected", "errors", ".number.wide"),
    counted("Prompt tokens", "prompt_tokens", ".number.wide"),
    counted("Completion tokens", "completion_tokens", ".number.wide"),
    ...(isProject ? parts : []),
    ["Spend", spend, ".number", "cost_usd"],
  ];
}

export const sortsOf = (grouping) => amountsOf(grouping).flatMap(([, , , sort]) => sort ?? []);

export function billTable(report, { grouping, sort, order }, sortBy) {
  const { from, to, usage, rest, total } = report;

  function sortable([heading, cell, classes, name]) {
    if (!name) return [heading, cell, classes];
    const control = h("button.sort", { type: "button", onclick: () => sortBy(name) }, heading);
    return [control, cell, classes, { "aria-sort": name === sort && DIRECTIONS[order] }];
  }

  /** A model that was charged only for failed attempts has no requests of its own. */
  function requestsOf(line) {
    const value = line[grouping.name];
    if (!value || !line.requests) return null;
    return `#/requests?${new URLSearchParams({ [grouping.name]: value, from, to })}`;
  }

  function name(line) {
    if (line.sum) return line.sum;
    const [title, href] = [line[grouping.name], requestsOf(line)];
    const owner = grouping.name === "key_id" && line.principal;
    return [
      title ? h(href ? "a" : "span", { href, title }, title) : muted(grouping.unnamed),
      owner && [" ", h("span.owner", { title: owner }, owner)],
    ];
  }

  function attributes(line) {
    const href = requestsOf(line);
    return {
      class: line.sum ? "sum" : href && "clickable",
      "data-key": line.sum ?? JSON.stringify([line[grouping.name], line.principal]),
      onclick: href && (({ target }) => void (target.closest("a") || location.assign(href))),
    };
  }

  const share = (line) =>
    line.sum === "Total" ? "" : bar("Share of the spend", line.cost_usd, total.cost_usd);
  const columns = [
    [grouping.label, name, ".name"],
    ...amountsOf(grouping).map(sortable),
    ["Share", share, ".share.wide"],
  ];
  const sums = [rest && { ...rest, sum: "The rest" }, { ...total, sum: "Total" }].filter(Boolean);
  return h("div.amounts", table("Spend", columns, [...usage, ...sums], attributes));
}

function spend(line) {
  const { estimated_requests: estimated, unpriced_requests: unpriced } = line;
  const remark = (number, text) => number > 0 && h("small.muted", `${count(number)} ${text}`);
  return [
    cost(hasNoPrice(line) ? null : line.cost_usd, estimated > 0),
    remark(estimated, "estimated"),
    !(hasNoPrice(line) && unpriced === line.requests) && remark(unpriced, `with ${NO_PRICE}`),
  ];
}
