import { h } from "../dom.js";
import { count } from "../format.js";
import { badge, facts, muted, notice } from "../widgets.js";

/** A dry run's answer. The steps of the frontend model `name` are shown on its rules instead. */
export function decisionCard(name, answer) {
  const { chain, backends, denied, shadow } = answer;
  const link = (model) =>
    h(
      "li",
      h("b", model),
      muted(
        backends[model].length ? ` on ${backends[model].join(", ")}` : " has no backend with room",
      ),
    );
  const list = (items) => (items.length ? h("ul", items) : null);
  const hooks = answer.hooks.map(({ use }) => `The hook ${use} lets it pass unchanged.`);
  return h(
    "section.card.decision",
    { "aria-label": "Decision" },
    h(
      "h2",
      "Decision",
      answer.degraded && badge("degraded by budget", "warn"),
      muted(`by version ${answer.version}`),
    ),
    denied && notice("bad", `Denied with ${denied.status}: ${denied.message}`),
    facts({
      Route: answer.route && h("code", answer.route),
      Pin: answer.pin,
      Tries: chain.length ? h("ol", chain.map(link)) : null,
      Shadow: shadow && `${shadow.target}, for ${shadow.percent}% of conversations`,
      "End user": answer.end_user,
      Class: answer.class,
      Tag: answer.tag,
      Prompt: `${count(answer.prompt_tokens)} tokens`,
      Assumed: list([...answer.assumptions, ...hooks].map((text) => h("li.why", text))),
      Why: list(answer.trace.filter((step) => step.frontend_model !== name).map(explain)),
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
