import { ApiError, reader, send } from "./api.js";
import { h, update } from "./dom.js";
import { clock } from "./format.js";
import { notice } from "./widgets.js";

const PATIENCE_MS = 700;
// The gateway itself waits 30 s for its workers.
const WRITE_TIMEOUT_MS = 40_000;

/** What the user asks for, and how it ended. It outlasts a screen, so no answer goes unseen. */
export class Actions {
  node = h("div.outcomes", { role: "status" });
  #running = new Set();
  /** The idempotency key of each write that may or may not have been made. */
  #undecided = new Map();
  #shell;

  constructor(shell) {
    this.#shell = shell;
  }

  /**
   * Shows the notices that `action` returns, or why it failed. While it runs, another of the same
   * name does nothing. It is given `read`, `ask` for a POST that changes nothing, and `write`.
   */
  async run(name, action) {
    if (this.#running.has(name)) return;
    this.#running.add(name);
    this.clear();
    const { signal } = this.#shell;
    const place = this.node.appendChild(h("div"));
    const show = (notices) => {
      update(place, notices);
      if (place.firstChild) place.scrollIntoView({ block: "nearest" });
    };
    const awaited = (answer) => {
      const waiting = notice("info", `${name}: waiting for the gateway…`);
      const timer = setTimeout(show, PATIENCE_MS, waiting);
      return answer.finally(() => {
        clearTimeout(timer);
        update(place);
      });
    };
    try {
      show(
        await action({
          read: (...call) => awaited(reader(signal)(...call)),
          ask: (path, options) => awaited(send("POST", path, { ...options, signal })),
          write: (...call) => awaited(this.#write(name, ...call)),
        }),
      );
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401) return this.#shell.onUnauthorized(error);
      if (error.status === undefined) console.error(error);
      place.classList.toggle("unanswered", error.status === 0);
      show(notice("bad", error.status === 0 ? notDone(name) : error.message));
    } finally {
      this.#running.delete(name);
      place.classList.add("ended");
    }
  }

  /** Takes away the outcomes of what has ended. */
  clear(selector = ".ended") {
    for (const place of this.node.querySelectorAll(selector)) place.remove();
  }

  /** Until the gateway has said how a write ended, the same write counts as a repeat of it. */
  async #write(name, method, path, { ifLost, ...options } = {}) {
    const write = JSON.stringify([method, path, options]);
    const idempotencyKey = this.#undecided.get(write) ?? randomText();
    const { signal } = this.#shell;
    this.#undecided.set(write, idempotencyKey);
    try {
      const timeoutMs = WRITE_TIMEOUT_MS;
      const answer = await send(method, path, { ...options, idempotencyKey, timeoutMs, signal });
      this.#undecided.delete(write);
      return answer;
    } catch (error) {
      if (error.code && error.status < 500) this.#undecided.delete(write);
      // Without a code, an error is a proxy's, and says nothing of what the gateway did.
      if (error.code || (error.status && error.status < 500)) throw error;
      throw new ApiError(504, [lost(name), ifLost].filter(Boolean).join(" "));
    } finally {
      this.#shell.refresh();
    }
  }
}

const notDone = (name) =>
  `${name}: no answer came at ${clock(Date.now())}, and nothing was changed.`;

const lost = (name) =>
  `${name}: the answer was lost at ${clock(Date.now())}, so it may or may not have been done. The screen reloads by itself, and shows which.`;

// `crypto.randomUUID` is missing on plain HTTP.
const randomText = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
