export const NONE = "–";
export const NO_PRICE = "no price";

const orNone = (format) => (value) => (value == null ? NONE : format(value));
const number = (value, options) => value.toLocaleString("en-US", options);
const threeDigits = (value) => number(value, { maximumSignificantDigits: 3 });

export const count = orNone(number);
export const compact = orNone((value) =>
  number(value, { notation: "compact", maximumSignificantDigits: 3 }),
);
export const percent = orNone((share) =>
  number(share, { style: "percent", maximumFractionDigits: 1 }),
);
export const duration = orNone((ms) =>
  ms < 1000 ? `${threeDigits(ms)} ms` : `${threeDigits(ms / 1000)} s`,
);

export function span(seconds) {
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** One request costs a small part of a cent, which two decimals would show as nothing. */
export const usd = orNone((value) => {
  if (value < 0.1) return `$${threeDigits(value)}`;
  return number(value, { style: "currency", currency: "USD" });
});

/** Of a line of totals, whose $0 would otherwise pass for free. */
export const hasNoPrice = (line) => line.unpriced_requests > 0 && !line.cost_usd;

export const spendOf = (line) => (hasNoPrice(line) ? NO_PRICE : usd(line.cost_usd));

/** A cost is null if its model has no price. */
export const cost = (value, isEstimate) =>
  value == null ? NO_PRICE : `${isEstimate ? "≈ " : ""}${usd(value)}`;

const local = (options) => {
  const formatter = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return orNone((time) => formatter.format(new Date(time)));
};

export const clock = local({ timeStyle: "medium" });
export const minute = local({ timeStyle: "short" });
export const day = local({ month: "short", day: "numeric" });
export const dayAndMinute = (time) => `${day(time)}, ${minute(time)}`;
export const moment = local({ dateStyle: "medium", timeStyle: "medium" });

export function clockOrMoment(time) {
  return new Date(time).toDateString() === new Date().toDateString() ? clock(time) : moment(time);
}

/** A configuration value, as YAML would have it on one line. */
export function inline(value) {
  if (Array.isArray(value)) return `[${value.map(inline).join(", ")}]`;
  if (value === null || typeof value !== "object") return value === "" ? '""' : String(value);
  return `{${Object.entries(value)
    .map(([key, each]) => `${key}: ${inline(each)}`)
    .join(", ")}}`;
}
