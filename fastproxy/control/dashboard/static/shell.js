import { Actions } from "./actions.js";
import { NO_ANSWER } from "./api.js";
import { h, update } from "./dom.js";
import { Feed } from "./feed.js";
import { count, span } from "./format.js";
import { notice } from "./widgets.js";

const PULSE_MS = 1000;
const SILENCE_MS = 2500;
const REDRAW_MS = 250;
const LEDGER_LAG_SECONDS = 5;

/** All that lasts from signing in to signing out: the gateway's pulse, its banners, and actions. */
export class Shell {
  #ending = new AbortController();
  #alerts = h("div.alerts", { role: "alert" });
  #sign = h("div");
  #wasSilent = false;
  #pulse;
  #page;

  constructor(me, onUnauthorized) {
    this.me = me;
    this.onUnauthorized = onUnauthorized;
    this.signal = this.#ending.signal;
    this.actions = new Actions(this);
    this.#pulse = new Feed({
      load: (read) => read("admin/status"),
      everyMs: PULSE_MS,
      onChange: () => this.draw(),
      signal: this.signal,
    });
    this.#pulse.refresh();
    const timer = setInterval(() => this.draw(), REDRAW_MS);
    this.signal.addEventListener("abort", () => clearInterval(timer));
  }

  /** Returns the nodes that show `page`. */
  turnTo(page) {
    this.#page?.leave();
    this.#page = page;
    this.actions.clear();
    return [page.header, this.#alerts, this.#sign, this.actions.node, page.content];
  }

  end() {
    this.#page?.leave();
    this.#ending.abort();
  }

  refresh() {
    this.#pulse.refresh();
    this.#page.feed?.refresh();
  }

  draw() {
    if (this.signal.aborted || !this.#page) return;
    const [pulse, page] = [this.#pulse, this.#page];
    const error = pulse.error ?? page.feed?.error;
    if (error?.status === 401) return this.onUnauthorized(error);
    const isSilent = Boolean(pulse.error) || pulse.waitedMs > SILENCE_MS;
    if (this.#wasSilent && !isSilent) {
      this.actions.clear(".unanswered");
      page.feed?.refresh();
    }
    this.#wasSilent = isSilent;
    const status = isSilent ? undefined : pulse.data;
    const troubles = status ? troublesOf(status) : [];
    const failure = isSilent ? (pulse.error?.message ?? NO_ANSWER) : error?.message;
    update(this.#alerts, [failure, ...troubles].map((text) => text && notice("bad", text)));
    update(this.#sign, page.screen !== "rollout" && status?.rollout && signOf(status.rollout));
    page.drawFreshness({ isSilent, isTroubled: troubles.length > 0 });
  }
}

function troublesOf({ draining, workers, stalled_workers: stalled, ledger_lag_seconds: lag }) {
  if (draining) return ["The gateway is shutting down. It is finishing its open requests."];
  return [
    stalled > 0 && `Workers that are stuck or down: ${count(stalled)} of ${count(workers)}.`,
    lag > LEDGER_LAG_SECONDS &&
      `The ledger is ${span(lag)} behind, so requests and spend lack the newest.`,
  ].filter(Boolean);
}

const signOf = ({ version, percent }) =>
  notice(
    "violet",
    `Version ${version} is being rolled out, to ${percent}% of conversations. `,
    h("a", { href: "#/rollout" }, "Compare the sides"),
  );
