import { ApiError } from "../api.js";
import { h, update } from "../dom.js";
import { perVersion } from "../feed.js";
import { clockOrMoment, cost, count, duration, percent } from "../format.js";
import { badge, card, empty, facts, muted, notice, table } from "../widgets.js";
import { difference } from "./difference.js";
import { shadowCards } from "./shadows.js";

const STATES = {
  running: ["running", "violet"],
  promoted: ["promoted", "good"],
  rolled_back: ["rolled back", "bad"],
};
const ENDINGS = {
  Promote: ["promote", "The candidate gets all traffic, without waiting for the verdict."],
  Abort: ["abort", "The candidate is withdrawn, and the stable side gets all traffic."],
};

export function showRollout(page) {
  page.accept({});
  const loadCandidate = perVersion((read) => read("admin/rollout/candidate"));
  const load = (read) =>
    Promise.all([
      read("admin/rollout"),
      loadCandidate(read),
      read("api/stats/shadow", { from: "24h" }),
    ]);

  function draw([rollout, { candidate }, shadows]) {
    const changes = candidate?.version === rollout.version && rollout.state === "running";
    update(
      page.body,
      rollout.state === "none" ? noRollout() : rolloutCard(page, rollout),
      changes && card("What the candidate changes", difference(candidate.changes)),
      shadowCards(shadows, page.me.is_cluster),
    );
  }

  page.watch(load, draw, 3000);
}

function noRollout() {
  const hint = ["Begin one with ", h("code", "fastproxy publish FILE --canary 5,25"), "."];
  return h("section.card", empty("No rollout yet", hint));
}

function rolloutCard(page, rollout) {
  const { version, state, steps, step, reason } = rollout;
  const isRunning = state === "running";
  const endButton = (text) =>
    page.actionButton(text, `${text} version ${version}`, (to) => end(page, to, rollout, text));
  const stepBadges = steps.map((share, index) =>
    badge(`${share}%`, index === step ? STATES[state][1] : "plain"),
  );
  return h(
    "section.card.rollout",
    { "aria-label": "Latest rollout" },
    h(
      "header",
      h("h2", `Version ${version}`),
      badge(...STATES[state]),
      h("div.tools", isRunning && page.may("end-rollout") && Object.keys(ENDINGS).map(endButton)),
    ),
    facts({
      [isRunning ? "So far" : "Verdict"]: h("b", reason),
      Step: h("div.chips", `${step + 1} of ${steps.length}`, stepBadges),
      Started: clockOrMoment(rollout.started),
      "Bakes until": rollout.bakes_until && clockOrMoment(rollout.bakes_until),
      Ended: rollout.ended && clockOrMoment(rollout.ended),
    }),
    h("div", rollout.stable && sidesTable(rollout)),
  );
}

function sidesTable(rollout) {
  const { limits } = rollout;
  const points = Number((limits.max_error_increase * 100).toPrecision(6));
  const measures = [
    ["Requests", (side) => count(side.requests), `at least ${count(limits.min_requests)}`],
    [
      "Failures",
      (side) => [percent(side.failure_rate), muted(` (${count(side.failures)})`)],
      `${points} points more`,
    ],
    ["First token", (side) => duration(side.ttft_ms), `${limits.max_ttft_ratio} times`],
    [
      "Cost a request",
      (side) => (side.requests > side.failures ? cost(side.cost_per_request_usd) : null),
      `${limits.max_cost_ratio} times`,
    ],
  ];
  const columns = [
    ["In this step", ([name]) => name],
    [`Stable, version ${rollout.stable_version}`, ([, of]) => of(rollout.stable), ".number"],
    [`Candidate, version ${rollout.version}`, ([, of]) => of(rollout.candidate), ".number"],
    ["Limit", ([, , limit]) => muted(limit), ".number"],
  ];
  return h("div.sides", table("Both sides", columns, measures));
}

async function end(page, { write }, rollout, text) {
  const [route, explanation] = ENDINGS[text];
  const soFar = h("p.muted", `So far: ${rollout.reason}.`);
  const question = `${text} version ${rollout.version}?`;
  if (!(await page.confirmed(question, text, h("p", explanation), soFar))) return null;
  try {
    // Any verdict makes a version, so this can't end a later rollout than the one on screen.
    const ifMatch = rollout.stable_version;
    const { version, state, reason } = await write("POST", `admin/rollout/${route}`, { ifMatch });
    return notice("good", `Version ${version} was ${STATES[state][0]}: ${reason}.`);
  } catch (error) {
    if (error.status !== 412) throw error;
    throw new ApiError(412, `The rollout of version ${rollout.version} had already ended.`);
  }
}
