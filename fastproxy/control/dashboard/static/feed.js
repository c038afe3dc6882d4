import { reader } from "./api.js";

const GRACE_MS = 2000;
const RETRY_MS = 2000;

/** Data that is read again and again, and that knows how old it is. */
export class Feed {
  data;
  /** Why the latest reading failed, if it did. */
  error;
  loadedAt;
  /** Whether `data` answers the question that is being asked now. */
  isAnswered = false;
  #waitingSince;
  #options;
  #timer;
  #turn;

  /** `load` is given a function that reads a route. It all ends with `signal`. */
  constructor({ load, draw, everyMs, onChange, signal }) {
    this.#options = { load, draw, everyMs, onChange, signal };
    document.addEventListener("visibilitychange", () => this.#refreshIfSeen(), { signal });
  }

  get waitedMs() {
    return this.#waitingSince ? Date.now() - this.#waitingSince : 0;
  }

  get isStale() {
    return Boolean(this.error) || Date.now() - this.loadedAt > this.#options.everyMs + GRACE_MS;
  }

  /** For when `load` would now ask something else. */
  restart() {
    this.isAnswered = false;
    this.error = this.#waitingSince = undefined;
    return this.refresh();
  }

  async refresh() {
    const { load, draw, everyMs, onChange } = this.#options;
    clearTimeout(this.#timer);
    this.#turn?.abort();
    this.#turn = new AbortController();
    const signal = AbortSignal.any([this.#turn.signal, this.#options.signal]);
    if (signal.aborted) return;
    this.#waitingSince ??= Date.now();
    try {
      const data = await load(reader(signal));
      if (signal.aborted) return;
      Object.assign(this, { data, error: undefined, loadedAt: Date.now(), isAnswered: true });
      draw?.(data);
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
      if (error.status === undefined) console.error(error);
    }
    if (signal.aborted) return;
    this.#waitingSince = undefined;
    const pause = this.error ? Math.min(everyMs, RETRY_MS) : everyMs;
    this.#timer = setTimeout(() => this.#refreshIfSeen(), pause);
    onChange();
  }

  #refreshIfSeen() {
    if (!document.hidden) this.refresh();
  }
}

/** Repeats a costly `load` only when a version was published, or its arguments have changed. */
export function perVersion(load) {
  let known;
  return async (read, ...question) => {
    const { version, rollout } = await read("admin/status");
    const key = JSON.stringify([version, rollout?.version, question]);
    if (known?.key !== key) known = { key, data: await load(read, ...question) };
    return known.data;
  };
}
