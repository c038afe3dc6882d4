import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { count, inline } from "../format.js";
import { badge, card, empty, facts, field, muted, notice, select } from "../widgets.js";
import { dryRunForm, toQuestion } from "./dry-run-form.js";

const NOT_CONDITIONS = new Set([
  "position",
  "tag",
  "action",
  "targets",
  "deny_status",
  "deny_message",
  "jump_to",
]);

const loadConfig = async () => (await get("admin/snapshots/current")).config;

export function showRouting(page) {
  page.watch(loadConfig, (config) => {
    if (Object.keys(config.frontend_models ?? {}).length) return showRules(page, config);
    const hint = [
      "Rules belong to a frontend model. Add one under ",
      h("code", "frontend_models"),
      " and publish.",
    ];
    page.body.append(h("section.card", empty("No frontend models", hint)));
  });
}

function showRules(page, config) {
  const chooser = select("model", Object.keys(config.frontend_models), page.query.get("model"));
  const rules = h("ol.rules", { "aria-label": "Rules" });
  const decision = h("div", { "aria-live": "polite" });

  function draw(answer) {
    const name = chooser.value;
    update(rules, ruleItems(name, config.frontend_models?.[name] ?? {}, answer?.trace));
    update(decision, answer && decisionCard(name, answer));
  }

  async function dryRun(values) {
    const name = chooser.value;
    draw();
    // The rules are read again, or a trace could be laid over ones that have since changed.
    const [answer, current] = await Promise.all([
      send("POST", "admin/routing/dry-run", { body: toQuestion(name, values) }),
      loadConfig(),
    ]);
    config = current;
    if (name !== chooser.value) return;
    draw(answer);
    rules.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  chooser.onchange = () => {
    page.remember({ model: chooser.value });
    draw();
  };
  page.tools.append(field("Frontend model", chooser));
  page.body.append(
    h(
      "div.routing",
      card(
        ["Dry run", muted("sends no completion")],
        dryRunForm(config, (values) => page.act(() => dryRun(values))),
      ),
      h("div.stack", card(["Rules", muted("the first that matches decides")], rules), decision),
    ),
  );
  draw();
}

/** As the gateway sorts them: a rule without a `position` counts as its place in the list. */
function inTestedOrder(rules) {
  return rules
    .map((rule, place) => ({ rule, position: rule.position ?? place }))
    .sort((a, b) => a.position - b.position)
    .map(({ rule }) => rule);
}

function ruleItems(name, { rules = [], fallback = [] }, trace) {
  const steps = trace?.filter((step) => step.frontend_model === name) ?? [];
  const fellBack = steps.find((step) => step.step === "fallback");

  function item(marker, conditions, outcome, step, decides) {
    const state = !trace ? "untested" : decides ? "decides" : step ? "failed" : "unreached";
    const verdict = {
      decides: badge("decides", "good"),
      failed: badge("no match"),
      unreached: muted("not reached"),
    }[state];
    return h(
      `li.rule.${state}`,
      { "aria-current": decides && "step" },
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

function decisionCard(name, answer) {
  const { chain, backends, denied } = answer;
  const link = (model) =>
    h(
      "li",
      h("b", model),
      muted(
        backends[model].length ? ` on ${backends[model].join(", ")}` : " has no backend with room",
      ),
    );
  const furtherSteps = answer.trace.filter((step) => step.frontend_model !== name);
  return h(
    "section.card.decision",
    { "aria-label": "Decision" },
    h("h2", "Decision", answer.degraded && badge("degraded by budget", "warn")),
    denied && notice("bad", `Denied with ${denied.status}: ${denied.message}`),
    facts({
      Route: answer.route && h("code", answer.route),
      Tries: chain.length ? h("ol", chain.map(link)) : null,
      "End user": answer.end_user,
      Class: answer.class,
      Tag: answer.tag,
      Prompt: `${count(answer.prompt_tokens)} tokens`,
      Why: furtherSteps.length ? h("ul", furtherSteps.map(explain)) : null,
    }),
  );
}

function explain(step) {
  const rule = step.step === "rule" ? ` rule ${step.rule_index}` : "";
  const subject = step.frontend_model
    ? step.frontend_model + rule
    : (step.pool ?? step.model ?? step.step);
  const fate =
    { dropped: " is dropped", moved_back: " moves back", candidate: " is a candidate" }[
      step.step
    ] ?? "";
  return h("li", subject, muted(`${fate}: ${step.reason}`));
}
