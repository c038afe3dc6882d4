import { h, update } from "./dom.js";
import { NONE } from "./format.js";

export const RESULT_TONES = {
  allowed: "good",
  forced: "plain",
  cached: "info",
  fallback: "warn",
  degraded: "warn",
  rejected: "bad",
};

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const resultBadge = (result) => badge(result, RESULT_TONES[result]);
export const muted = (...text) => h("span.muted", text);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);
export const empty = (title, ...hint) => h("div.empty", h("strong", title), h("p", hint));
export const field = (label, control) => h("label.field", h("span", label), control);
export const button = (text, onclick, attributes) =>
  h("button", { type: "button", onclick, ...attributes }, text);

export const clusterTrouble = (cluster) =>
  cluster?.trouble && notice("bad", h("strong", "Cluster: "), cluster.trouble);

/** The author is only declared, so it never stands where the token's name does. */
export const tokenAndAuthor = (token, author, noToken) => [
  token ? h("b", token) : h("i", noToken),
  author && author !== token && muted(` (${author})`),
];

export const card = (title, ...content) => h("section.card", h("h2", title), content);

export const figure = (label, value, detail) =>
  h("div.card.figure", h("h2", label), h("strong", value), muted(detail));

export const bar = (label, value, max, tone = "info") =>
  h(`progress.${tone}`, { value, max: max || 1, "aria-label": label });

export function budgetBar(label, spent, limit) {
  const tone = spent >= limit * 0.95 ? "bad" : spent >= limit * 0.8 ? "warn" : "good";
  return bar(label, spent, limit, tone);
}

/** Each option is a value, or a value and its label. */
export function select(name, options, chosen) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { name },
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/**
 * Gives a `select` these pairs of a value and a label. A `chosen` one that is not among them stays,
 * with the remark `lacking`, since falling back to another would act on what nobody chose.
 */
export function offer(control, pairs, chosen, lacking = "removed") {
  const isLacking = chosen !== undefined && !pairs.some(([value]) => value === chosen);
  const all = isLacking ? [...pairs, [chosen, `${chosen} (${lacking})`]] : pairs;
  update(
    control,
    all.map(([value, label]) => h("option", { value, "data-key": value }, label)),
  );
  if (chosen !== undefined && control.value !== chosen) control.value = chosen;
}

export const chosenIn = (control) => (control.options.length ? control.value : undefined);

export function form(selector, submit, ...content) {
  let isBusy = false;
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    try {
      await submit(Object.fromEntries(new FormData(event.target)));
    } finally {
      isBusy = false;
    }
  }
  return h(selector, { onsubmit }, content);
}

/**
 * A column is `[heading, cell, classes, headingAttributes]`. The class `wide` hides it on a narrow
 * screen, and `name` cuts a long text short.
 */
export function table(label, columns, rows, rowAttributes = () => ({})) {
  const head = columns.map(([heading, , classes = "", attributes]) =>
    h(`th${classes}`, { scope: "col", ...attributes }, heading),
  );
  const cells = (row) =>
    columns.map(([, cell, classes = ""]) => {
      const node = h(`td${classes}`, cell(row) ?? muted(NONE));
      if (node.matches(".name")) node.title = node.textContent;
      return node;
    });
  const body = rows.map((row) => h("tr", rowAttributes(row), cells(row)));
  return h(
    "div.scroller",
    h("table", { "aria-label": label }, h("thead", h("tr", head)), h("tbody", body)),
  );
}

export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value != null);
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}
