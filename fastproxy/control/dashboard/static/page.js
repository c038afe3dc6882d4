import { confirmed } from "./dialogs.js";
import { h, update } from "./dom.js";
import { Feed } from "./feed.js";
import { clockOrMoment, span } from "./format.js";
import { may } from "./roles.js";
import { button, notice } from "./widgets.js";

/** So long may the last answer stay, dimmed, under a new question. Less would flicker. */
const LINGER_MS = 200;
const JUST_NOW_SECONDS = 5;

/** One visit to a screen: its address, its data, and how old that is. */
export class Page {
  #leaving = new AbortController();
  #freshness = h("span.freshness");
  #unknown = h("div");
  #loading = h("div", { "aria-busy": "true", hidden: true });

  constructor(shell, screen, title, query) {
    this.shell = shell;
    this.screen = screen;
    this.me = shell.me;
    this.query = new URLSearchParams(query);
    this.signal = this.#leaving.signal;
    this.heading = h("h1", { tabindex: -1 }, title);
    this.tools = h("div.tools");
    /** For forms, which stay when the data in `body` is taken away. */
    this.controls = h("div");
    this.body = h("div.stack.data");
    this.header = h("div.heading", this.heading, this.#freshness, this.tools);
    this.content = h("div.stack", this.#unknown, this.controls, this.#loading, this.body);
  }

  may(screenOrAction) {
    return may(this.me, screenOrAction);
  }

  leave() {
    this.#leaving.abort();
  }

  /**
   * Names and drops whatever else is in the address. `known` has, for each parameter, a list of its
   * values, a pattern for them, or `true` for any.
   */
  accept(known) {
    const accepted = new URLSearchParams();
    for (const [name, value] of this.query) {
      const fault = accepted.has(name) ? "it is given twice" : faultOf(name, value, known);
      if (fault) this.reject(`${name}=${value}`, fault);
      else if (value) accepted.set(name, value);
    }
    this.query = accepted;
  }

  reject(part, fault) {
    const text = [h("code", part), ` in the address is not applied: ${fault}.`];
    this.#unknown.append(notice("warn", text));
  }

  /** Keeps choices in the address, so that it can be reloaded and shared. An empty one goes. */
  remember(changes) {
    if (this.signal.aborted) return;
    const choices = Object.entries({ ...Object.fromEntries(this.query), ...changes });
    this.query = new URLSearchParams(choices.filter(([, value]) => value));
    update(this.#unknown);
    history.replaceState(null, "", `#/${this.screen}${this.query.size ? `?${this.query}` : ""}`);
  }

  /** As `remember`, for choices that change what is loaded. */
  choose(changes) {
    this.remember(changes);
    this.feed.restart();
    this.shell.draw();
  }

  /** Draws what `load` gives, now and then every `everyMs`. */
  watch(load, draw, everyMs) {
    const onChange = () => this.shell.draw();
    this.feed = new Feed({ load, draw, everyMs, onChange, signal: this.signal });
    this.feed.refresh();
  }

  drawFreshness({ isSilent, isTroubled }) {
    const { feed, body } = this;
    if (!feed) return;
    const isStale = isSilent || feed.isStale;
    const mayLinger = feed.loadedAt && !body.hidden && !isStale && feed.waitedMs < LINGER_MS;
    body.hidden = !feed.isAnswered && !mayLinger;
    body.classList.toggle("stale", isStale || !feed.isAnswered);
    this.#loading.hidden = !body.hidden || Boolean(feed.error);
    const seconds = (Date.now() - feed.loadedAt) / 1000;
    const age = seconds < JUST_NOW_SECONDS && !isStale ? "just now" : `${span(seconds)} ago`;
    const label = () =>
      isStale
        ? h("span.badge.bad", `Stale: from ${clockOrMoment(feed.loadedAt)}, ${age}`)
        : h(`span.key.${isTroubled ? "warn" : "good"}`, `Updated ${age}`);
    update(this.#freshness, !body.hidden && label());
  }

  /** See `Actions.run`. */
  act(name, action) {
    return this.shell.actions.run(name, action);
  }

  /** By a double click's second half, the button may have become its own opposite. */
  actionButton(text, name, action) {
    const onclick = ({ detail: clicks }) => void (clicks > 1 || this.act(name, action));
    return button(text, onclick, { "aria-label": name !== text && name });
  }

  confirmed(question, action, ...explanation) {
    return confirmed(this.signal, question, action, explanation);
  }
}

function faultOf(name, value, known) {
  if (!Object.hasOwn(known, name)) return "this screen has no such choice";
  const values = known[name];
  if (!value || values === true) return null;
  if (values instanceof RegExp) return values.test(value) ? null : "there is no such value";
  return values.includes(value) ? null : `it must be one of ${values.join(", ")}`;
}
