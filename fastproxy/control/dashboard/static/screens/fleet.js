import { h, update } from "../dom.js";
import { count, percent, span } from "../format.js";
import {
  badge,
  bar,
  card,
  clusterTrouble,
  empty,
  facts,
  figure,
  muted,
  notice,
  table,
} from "../widgets.js";
import { drainButton, placesNotice } from "./drain.js";

const SMALLEST_LOAD_SCALE = 4;
const RECENT_SECONDS = 300;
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
  page.accept({});

  async function emptyCache({ write }) {
    const explanation = h("p", "Every answer in this node's cache is dropped.");
    if (!(await page.confirmed("Empty the cache?", "Empty", explanation))) return null;
    const { removed } = await write("DELETE", "admin/cache");
    return notice("good", `Emptied the cache. Entries removed: ${count(removed)}.`);
  }

  const buttonFor = page.may("drain") ? (target) => drainButton(page, target) : null;

  function draw(fleet) {
    const { providers, workers, queued, unreadable_secrets: unreadable, cluster, nodes } = fleet;
    const scale = Math.max(SMALLEST_LOAD_SCALE, ...providers.map((provider) => provider.load));
    const serving = providers.filter((provider) => healthOf(provider)[0] === "healthy");
    const troubled = serving.filter(hasFailedLately).length;
    const remark = troubled ? `in service, ${troubled} with failures` : "healthy and in service";
    const inflight = providers.reduce((sum, provider) => sum + provider.inflight, 0);
    update(
      page.body,
      h(
        "div",
        clusterTrouble(cluster),
        placesNotice("bad", "Drains leave nothing to serve:", fleet.unserved),
        unreadable.map((problem) => notice("warn", problem)),
      ),
      h(
        "div.figures",
        figure("Providers", `${serving.length} of ${providers.length}`, remark),
        figure("In flight", count(inflight), cluster ? "from every node" : "from this gateway"),
        figure("Queued", count(queued), "waiting for a provider"),
        figure("Workers", running(workers), "running"),
      ),
      providers.length
        ? h(
            "div.providers",
            providers.map((provider) => providerCard(provider, scale, buttonFor)),
          )
        : h(
            "div.card",
            empty("No providers", "Add one under ", h("code", "providers"), " and publish."),
          ),
      providers
        .filter((provider) => provider.discovery)
        .map((provider) => endpointsCard(provider, buttonFor)),
      cluster &&
        card(
          ["Nodes", muted("provider health above is this node's")],
          table("Nodes", nodeColumns(cluster.node), nodes, (node) => ({ "data-key": node.id })),
        ),
      workersCard(workers, cluster),
    );
  }

  if (page.may("empty-cache"))
    page.tools.append(page.actionButton("Empty the cache", "Empty the cache", emptyCache));
  page.watch((read) => read("admin/fleet"), draw, 1000);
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

function endpointsCard({ name, endpoints, discovery }, buttonFor) {
  const title = `Endpoints of ${name}`;
  const columns = [
    ["Address", (each) => h("code", each.address), ".text"],
    ["State", (each) => [healthBadge(each), " ", slowBadge(each)], ".text"],
    ["Failures", failuresOf, ".text.wide"],
    ["In flight", (each) => count(each.inflight), ".number"],
    ["Load", (each) => count(each.load), ".number.wide"],
    ["Waiting tokens", (each) => count(each.waiting_tokens), ".number.wide"],
    ["Cached", cachedShare, ".number.wide"],
    ...(buttonFor ? [["", (each) => buttonFor({ name, ...each }), ".number"]] : []),
  ];
  return card(
    [title, muted(discovery.source === "dns" ? "from DNS" : "from a file")],
    h("div", discovery.error && notice("warn", `The last list is kept. ${discovery.error}`)),
    endpoints.length
      ? table(title, columns, endpoints, (each) => ({ "data-key": each.address }))
      : empty("No endpoints", "None has been found yet."),
  );
}

function cachedShare({ cached_share: reported, predicted_cached_share: predicted }) {
  if (predicted == null) return null;
  if (reported == null) return [percent(predicted), muted(" predicted")];
  return [percent(reported), muted(` · ${percent(predicted)} predicted`)];
}

const slowBadge = ({ slowness }) => slowness >= 1.5 && badge(`${slowness}× slower`, "warn");

/** Of a provider or an endpoint. */
function healthOf(provider) {
  if (provider.usable === false) return ["unusable", "bad"];
  if (provider.state === "pending") return ["awaiting a probe", "warn"];
  if (provider.state === "leaving") return ["leaving", "plain"];
  if (provider.drained) return [provider.inflight ? "draining" : "drained", "warn"];
  if (provider.ejected_seconds)
    return [`ejected for ${Math.ceil(provider.ejected_seconds)} s`, "bad"];
  return provider.healthy ? ["healthy", "good"] : ["unhealthy", "bad"];
}

const hasFailedLately = ({ last_failure: last, ejected_models: ejected }) =>
  last?.age_seconds < RECENT_SECONDS || ejected?.length > 0;

/** A server can pass its probes while it fails every request. */
function healthBadge(server) {
  const health = healthOf(server);
  const isSuspect = health[0] === "healthy" && hasFailedLately(server);
  return isSuspect ? badge("recent failures", "warn") : badge(...health);
}

function failuresOf({ failures, last_failure: last }) {
  if (!last) return muted("none");
  return [`${count(failures)}, last `, h("code", last.error), ` ${span(last.age_seconds)} ago`];
}

function providerCard(provider, scale, buttonFor) {
  const { name, engine } = provider;
  const [tone, meaning] = ENGINE_STATES[engine.state];
  const probeAge = provider.probe_age_seconds;
  const href = `#/requests?${new URLSearchParams({ provider: name })}`;
  const healthy = provider.endpoints.filter((each) => each.healthy);
  const hasReading = engine.age_seconds != null;
  return h(
    "section.card.provider",
    { "data-key": name, "aria-label": name },
    h(
      "header",
      h("h2", name),
      healthBadge(provider),
      h("span", provider.drained && !provider.healthy && badge("unhealthy", "bad")),
      buttonFor?.(provider),
    ),
    h(
      "div.load",
      muted("Load"),
      bar("Load", provider.load, scale),
      h("strong", count(provider.load)),
    ),
    facts({
      "In flight": count(provider.inflight),
      Probed: probeAge == null ? muted("not yet") : `${span(probeAge)} ago`,
      Failures: provider.failures ? h("a", { href }, failuresOf(provider)) : muted("none"),
      Ejected: provider.ejected_models.join(", ") || null,
      Waiting: `${count(provider.waiting_tokens)} tokens`,
      Cached: cachedShare(provider),
      Speed: slowBadge(provider) || null,
      Endpoints: provider.discovery && `${healthy.length} of ${provider.endpoints.length} healthy`,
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
