import { get } from "../api.js";
import { h, update } from "../dom.js";
import { clockOrMoment, inline } from "../format.js";
import { badge, button, empty, table, tokenAndAuthor } from "../widgets.js";

const PAGE_ENTRIES = 50;
const COLUMNS = [
  ["Time", (entry) => clockOrMoment(entry.time)],
  ["Token", (entry) => tokenAndAuthor(entry.token, entry.author, "no valid token"), ".text"],
  ["Role", (entry) => entry.role, ".wide"],
  ["Action", (entry) => h("code", entry.action)],
  ["Object", (entry) => entry.object, ".text"],
  ["Outcome", ({ outcome }) => badge(outcome, outcome === "done" ? "good" : "bad")],
  ["Details", details, ".text"],
];

export function showAudit(page) {
  // The `before` of each page turned to.
  let cursors = [];

  function turnTo(wanted) {
    cursors = wanted;
    refresh();
  }

  async function load() {
    const asked = cursors;
    const query = { limit: PAGE_ENTRIES, ...(asked.length && { before: asked.at(-1) }) };
    return { asked, ...(await get("admin/audit", query)) };
  }

  function draw({ asked, entries, has_more: hasMore }) {
    const turns = h(
      "footer",
      button("Newer", () => turnTo(asked.slice(0, -1)), { disabled: !asked.length }),
      button("Older", () => turnTo([...asked, entries.at(-1).id]), { disabled: !hasMore }),
    );
    const list = entries.length
      ? table("Audit log", COLUMNS, entries, (entry) => ({ "data-key": entry.id }))
      : empty("No entries", "Each admin write shows here, and each refused one.");
    update(page.body, h("section.card", list, (asked.length > 0 || hasMore) && turns));
  }

  page.tools.append(button("Refresh", () => turnTo([])));
  const refresh = page.watch(load, draw);
}

function details(entry) {
  const known = Object.entries(entry.details).filter(([, value]) => value != null);
  return known.map(([name, value]) => `${name}: ${inline(value)}`).join(", ") || null;
}
