import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { count } from "../format.js";
import {
  badge,
  bar,
  button,
  card,
  clusterTrouble,
  confirmed,
  empty,
  facts,
  figure,
  muted,
  notice,
  table,
} from "../widgets.js";

const SMALLEST_LOAD_SCALE = 4;
const ENGINE_STATES = {
  active: ["good", "Its metrics count towards load."],
  stale: ["warn", "Its last reading is too old to count."],
  detecting: ["plain", "No engine metrics found yet."],
  dropped: ["plain", "It has no engine metrics."],
};
const WORKER_COLUMNS = [
  ["Worker", (worker) => worker.index],
  ["Process", (worker) => worker.pid ?? badge("restarting", "warn")],
  ["Version", (worker) => worker.snapshot_version, ".number"],
  ["Open requests", (worker) => count(worker.open_requests), ".number"],
];
const nodeColumns = (own) => [
  ["Node", (node) => [h("code", node.id), " ", node.id === own && badge("this node", "info")]],
  ["Host", (node) => node.host, ".name"],
  ["Workers", (node) => running(node.workers), ".number.wide"],
  ["Version", (node) => Math.min(...node.workers.map((each) => each.snapshot_version)), ".number"],
  ["Last minute", (node) => count(node.requests_per_minute), ".number"],
  ["Queued", (node) => count(node.queued), ".number.wide"],
  ["Unhealthy there", (node) => node.unhealthy.join(", ") || null, ".name.wide"],
];

const running = (workers) => `${workers.filter((each) => each.pid).length} of ${workers.length}`;

export function showFleet(page) {
  async function toggleDrain({ name, drained }) {
    const explanation = h("p", "It gets no new requests until it is undrained. Open ones finish.");
    if (!drained && !(await confirmed(`Drain ${name}?`, "Drain", explanation))) return;
    await page.act(async () => {
      await send(drained ? "DELETE" : "POST", `admin/providers/${encodeURIComponent(name)}/drain`);
    });
    refresh();
  }

  function draw({ providers, workers, queued, unreadable_secrets: unreadable, cluster, nodes }) {
    const scale = Math.max(SMALLEST_LOAD_SCALE, ...providers.map((provider) => provider.load));
    const serving = providers.filter((provider) => standing(provider)[0] === "healthy");
    const inflight = providers.reduce((sum, provider) => sum + provider.inflight, 0);
    update(
      page.body,
      h(
        "div",
        clusterTrouble(cluster),
        unreadable.map((problem) => notice("warn", problem)),
      ),
      h(
        "div.figures",
        figure("Providers", `${serving.length} of ${providers.length}`, "healthy and in service"),
        figure("In flight", count(inflight), cluster ? "from every node" : "from this gateway"),
        figure("Queued", count(queued), "waiting for a provider"),
        figure("Workers", running(workers), "running"),
      ),
      providers.length
        ? h(
            "div.providers",
            providers.map((provider) => providerCard(provider, scale, toggleDrain)),
          )
        : h(
            "div.card",
            empty("No providers", "Add one under ", h("code", "providers"), " and publish."),
          ),
      cluster &&
        card(
          ["Nodes", muted("provider health above is this node's")],
          table("Nodes", nodeColumns(cluster.node), nodes, (node) => ({ "data-key": node.id })),
        ),
      workersCard(workers, cluster),
    );
  }

  const refresh = page.watch(() => get("admin/fleet"), draw, 1000);
}

function workersCard(workers, cluster) {
  const columns = cluster
    ? [["Node", (worker) => h("code", worker.node)], ...WORKER_COLUMNS]
    : WORKER_COLUMNS;
  const numbered = workers.map((worker, index) => ({
    ...worker,
    index: index - workers.findIndex(({ node }) => node === worker.node),
  }));
  return card("Workers", table("Workers", columns, numbered));
}

function standing(provider) {
  if (!provider.usable) return ["unusable", "bad"];
  if (provider.drained) return [provider.inflight ? "draining" : "drained", "warn"];
  if (provider.ejected_seconds)
    return [`ejected for ${Math.ceil(provider.ejected_seconds)} s`, "bad"];
  return provider.healthy ? ["healthy", "good"] : ["unhealthy", "bad"];
}

function providerCard(provider, scale, toggleDrain) {
  const { name, engine } = provider;
  const [tone, meaning] = ENGINE_STATES[engine.state];
  const action = provider.drained ? "Undrain" : "Drain";
  const hasReading = engine.age_seconds != null;
  return h(
    "section.card.provider",
    { "data-key": name, "aria-label": name },
    h(
      "header",
      h("h2", name),
      badge(...standing(provider)),
      h("span", provider.drained && !provider.healthy && badge("unhealthy", "bad")),
      button(action, () => toggleDrain(provider), { "aria-label": `${action} ${name}` }),
    ),
    h(
      "div.load",
      muted("Load"),
      bar("Load", provider.load, scale),
      h("strong", count(provider.load)),
    ),
    facts({
      "In flight": count(provider.inflight),
      Engine: [badge(engine.state, tone), " ", muted(meaning)],
      Reading: hasReading
        ? [
            `${engine.running} running, ${engine.waiting} waiting`,
            muted(` · ${Math.round(engine.age_seconds)} s ago`),
          ]
        : null,
    }),
  );
}
