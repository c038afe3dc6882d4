import { h } from "../dom.js";
import { inline } from "../format.js";
import { badge, muted } from "../widgets.js";

const NOT_CONDITIONS = new Set([
  "position",
  "tag",
  "action",
  "targets",
  "deny_status",
  "deny_message",
  "jump_to",
]);

/** As the gateway sorts them: a rule without a `position` counts as its place in the list. */
function inTestedOrder(rules) {
  return rules
    .map((rule, place) => ({ rule, position: rule.position ?? place }))
    .sort((a, b) => a.position - b.position)
    .map(({ rule }) => rule);
}

export function ruleItems(name, { rules = [], fallback = [] }, answer) {
  const trace = answer?.trace;
  // A pinned request is tested only for a denial.
  const isPinned = Boolean(answer?.pin) && answer.route === "direct";
  const steps = trace?.filter((step) => step.frontend_model === name) ?? [];
  const fellBack = steps.find((step) => step.step === "fallback");

  function item(marker, conditions, outcome, step, matches) {
    const ifMatched = isPinned ? "overruled" : "decides";
    const state = !trace ? "untested" : matches ? ifMatched : step ? "failed" : "unreached";
    const verdict = {
      decides: badge("decides", "good"),
      overruled: badge("the pin decides", "warn"),
      failed: badge("no match"),
      unreached: muted("not reached"),
    }[state];
    return h(
      `li.rule.${state}`,
      { "aria-current": state === "decides" && "step" },
      h("span.marker", marker),
      h(
        "div",
        h("div.chips", conditions),
        h("div.chips", outcome),
        state === "failed" && h("p.why", step.reason),
        step?.note && h("p.muted", `Note: ${step.note}.`),
      ),
      verdict,
    );
  }

  return [
    inTestedOrder(rules).map((rule, index) => {
      const step = steps.find((each) => each.rule_index === index);
      const outcome = [outcomeOf(rule), rule.tag && muted(`tag ${rule.tag}`)];
      return item(index, conditionsOf(rule, step?.failed_condition), outcome, step, step?.matched);
    }),
    item(
      "∗",
      muted("Otherwise"),
      fallback.length ? targets(fallback) : muted("there is no fallback"),
      fellBack,
      Boolean(fellBack),
    ),
  ];
}

function conditionsOf(rule, failedCondition) {
  const failed = failedCondition?.split("/") ?? [];
  const conditions = Object.entries(rule).filter(([name]) => !NOT_CONDITIONS.has(name));
  if (!conditions.length) return muted("Always");
  return [
    muted("If"),
    conditions.map(([name, value]) =>
      h(failed.includes(name) ? "code.chip.bad" : "code.chip", `${name}: ${inline(value)}`),
    ),
  ];
}

function outcomeOf(rule) {
  if (rule.action === "deny")
    return [badge(`deny ${rule.deny_status ?? 403}`, "bad"), h("span", rule.deny_message)];
  if (rule.action === "jump")
    return [
      muted("jump to"),
      h("a", { href: `#/routing?${new URLSearchParams({ model: rule.jump_to })}` }, rule.jump_to),
    ];
  return targets(rule.targets);
}

const targets = (names) => names.map((name, index) => [muted(index ? "then" : "→"), h("b", name)]);
