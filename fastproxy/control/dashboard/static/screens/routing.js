import { h, update } from "../dom.js";
import { perVersion } from "../feed.js";
import { card, empty, field, muted, notice, offer, select } from "../widgets.js";
import { decisionCard } from "./decision.js";
import { dryRunForm, toQuestion } from "./dry-run-form.js";
import { ruleItems } from "./rules.js";

const KINDS = { frontend_models: "", aliases: "alias", pools: "pool", models: "model" };

async function loadSides(read) {
  const [stable, { candidate }] = await Promise.all([
    read("admin/snapshots/current"),
    read("admin/rollout/candidate"),
  ]);
  return { stable, candidate };
}

export function showRouting(page) {
  page.accept({ model: true, side: ["candidate"] });
  const [names, sides] = [select("model", []), select("side", [])];
  const exact = h("input", { placeholder: "A name that fits", autocapitalize: "off" });
  const [sideField, exactField] = [field("Side", sides), field("As", exact)];
  const [decision, rules] = [h("div", { "aria-live": "polite" }), h("div")];
  const questions = dryRunForm((values) => page.act("Dry run", (calls) => dryRun(calls, values)));
  const hint = ["Add one under ", h("code", "frontend_models"), ", or a model, and publish."];
  const nothing = h("section.card", empty("No frontend models", hint));
  const layout = h(
    "div.routing",
    card(["Dry run", muted("sends no completion")], questions.node),
    h("div.stack", decision, rules),
  );
  // It is replaced whenever the question changes, so an answer never stands beside another's.
  let run = {};

  function chosen() {
    const { stable, candidate } = page.feed.data;
    const { version, config } = (page.query.has("side") && candidate) || stable;
    const options = namesIn(config);
    const name = page.query.get("model") ?? options[0]?.[0];
    return { version, config, options, name, isCandidate: version !== stable.version };
  }

  function draw() {
    const { stable, candidate } = page.feed.data;
    const { version, config, options, name, isCandidate } = chosen();
    [nothing.hidden, layout.hidden, page.tools.hidden] = [Boolean(name), !name, !name];
    if (!name) return;
    offer(names, options, name, "not configured");
    const versions = [
      ["", `Stable, version ${stable.version}`],
      ["candidate", `Candidate, version ${candidate?.version}`],
    ];
    offer(sides, versions, isCandidate ? "candidate" : "");
    [sideField.hidden, exactField.hidden] = [!candidate, !name.includes("*")];
    questions.follow(config);

    const answer = run.answer?.version === version ? run.answer : undefined;
    update(
      decision,
      page.query.has("side") &&
        !candidate &&
        notice("warn", "No rollout is running, so this is the current version."),
      run.answer && !answer && notice("info", "The configuration has changed. Run it again."),
      answer && decisionCard(name, answer),
    );
    update(rules, rulesCard(name, config, options, answer));
  }

  async function dryRun({ ask }, values) {
    const own = forget();
    const { name, isCandidate } = chosen();
    const model = (!exactField.hidden && exact.value.trim()) || name;
    const body = { ...toQuestion(model, values), candidate: isCandidate };
    const answer = await ask("admin/routing/dry-run", { body });
    if (answer.version !== chosen().version) await page.feed.refresh();
    own.answer = answer;
    draw();
    if (own === run) decision.scrollIntoView({ block: "nearest" });
  }

  function forget() {
    run = {};
    draw();
    return run;
  }

  names.onchange = sides.onchange = () => {
    page.remember({ model: names.value, side: sides.value });
    forget();
  };
  questions.node.oninput = exact.oninput = () => void (run.answer ? forget() : (run = {}));
  page.tools.hidden = true;
  page.tools.append(sideField, field("Asked for", names), exactField);
  page.body.append(nothing, layout);
  page.watch(perVersion(loadSides), draw, 2000);
}

/** Every name that a client can ask for, with its label. */
function namesIn(config) {
  const labelled = Object.entries(KINDS).flatMap(([section, kind]) =>
    Object.keys(config[section] ?? {}).map((name) => [name, kind ? `${name} (${kind})` : name]),
  );
  if (Object.values(config.models ?? {}).some(({ tier }) => tier)) labelled.push(["auto", "auto"]);
  return labelled;
}

function rulesCard(name, config, options, answer) {
  if (Object.hasOwn(config.frontend_models ?? {}, name)) {
    const items = ruleItems(name, config.frontend_models[name], answer);
    const title = ["Rules", muted("the first that matches decides")];
    return card(title, h("ol.rules", { "aria-label": "Rules" }, items));
  }
  const hint = options.some(([each]) => each === name)
    ? "Only a frontend model has rules. A dry run says where this name leads."
    : `Nothing is configured as ${name}. A dry run says what a request for it gets.`;
  return card("Rules", empty("No rules", hint));
}
