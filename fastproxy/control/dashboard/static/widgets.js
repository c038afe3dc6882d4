import { h } from "./dom.js";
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
 * screen.
 */
export function table(label, columns, rows, rowAttributes = () => ({})) {
  const head = columns.map(([heading, , classes = "", attributes]) =>
    h(`th${classes}`, { scope: "col", ...attributes }, heading),
  );
  const cells = (row) =>
    columns.map(([, cell, classes = ""]) => h(`td${classes}`, cell(row) ?? muted(NONE)));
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

/** It leaves the document when closed, and what it showed goes with it. */
export function openDialog(kind, title, ...content) {
  const dialog = h(
    `dialog.${kind}`,
    { "aria-label": title },
    h("form", { method: "dialog" }, h("h2", title), content),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

export async function confirmed(question, action, ...explanation) {
  const choices = h(
    "footer",
    h("button", { autofocus: true }, "Cancel"),
    h("button.danger", { value: "yes" }, action),
  );
  return (await openDialog("modal", question, explanation, choices)) === "yes";
}
