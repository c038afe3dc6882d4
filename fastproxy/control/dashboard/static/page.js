import { h, update } from "./dom.js";
import { may } from "./roles.js";
import { notice } from "./widgets.js";

/** One visit to a screen: its heading, its messages, and the timers that end with it. */
export class Page {
  #leaving = new AbortController();
  #trouble = h("div", { role: "alert" });
  #outcome = h("div", { role: "status" });
  #onUnauthorized;

  constructor(screen, title, query, me, onUnauthorized) {
    this.#onUnauthorized = onUnauthorized;
    this.screen = screen;
    this.me = me;
    this.query = new URLSearchParams(query);
    this.signal = this.#leaving.signal;
    this.heading = h("h1", { tabindex: -1 }, title);
    this.tools = h("div.tools");
    this.body = h("div.stack", { "aria-busy": "true" });
    this.nodes = [
      h("div.heading", this.heading, this.tools),
      this.#trouble,
      this.#outcome,
      this.body,
    ];
  }

  may(screenOrAction) {
    return may(this.me, screenOrAction);
  }

  leave() {
    this.#leaving.abort();
  }

  /** Keeps a screen's choices in the address, so that it can be reloaded and shared. */
  remember(choices) {
    this.query = new URLSearchParams(Object.entries(choices).filter(([, value]) => value));
    history.replaceState(null, "", `#/${this.screen}${this.query.size ? `?${this.query}` : ""}`);
  }

  /** Draws what `load` gives, now and then every `everyMs` if given. Returns a way to refresh. */
  watch(load, draw, everyMs) {
    let timer;
    let latest = 0;
    const refresh = async () => {
      clearTimeout(timer);
      const turn = ++latest;
      const isWanted = () => turn === latest && !this.signal.aborted;
      try {
        const data = await load();
        if (!isWanted()) return;
        update(this.#trouble);
        draw(data);
      } catch (error) {
        if (!isWanted()) return;
        this.#report(
          this.#trouble,
          error,
          !error.status && !everyMs ? " Reload to try again." : "",
        );
      }
      this.body.removeAttribute("aria-busy");
      if (everyMs) timer = setTimeout(refreshIfSeen, everyMs);
    };
    const refreshIfSeen = () => {
      if (this.signal.aborted) return;
      if (document.hidden) timer = setTimeout(refreshIfSeen, everyMs);
      else refresh();
    };
    refresh();
    return refresh;
  }

  /** Runs something the user asked for, and shows the sentence it returns or why it failed. */
  async act(action) {
    update(this.#outcome);
    try {
      const said = await action();
      update(this.#outcome, said && notice("good", said));
    } catch (error) {
      this.#report(this.#outcome, error);
    }
    if (this.#outcome.firstChild) this.#outcome.scrollIntoView({ block: "nearest" });
  }

  #report(place, error, advice = "") {
    if (this.signal.aborted) return;
    if (error.status === 401) this.#onUnauthorized(error);
    else update(place, notice("bad", error.message + advice));
    if (error.status === undefined) console.error(error);
  }
}
