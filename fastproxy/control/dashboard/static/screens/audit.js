import { h, update } from "../dom.js";
import { NONE, clockOrMoment, inline } from "../format.js";
import { NUMBERED_PAGES, cursorOf, pager } from "../paging.js";
import { badge, empty, table, tokenAndAuthor } from "../widgets.js";

const PAGE_ENTRIES = 50;
const COLUMNS = [
  ["Time", (entry) => clockOrMoment(entry.time)],
  ["Token", (entry) => tokenAndAuthor(entry.token, entry.author, "no valid token"), ".text"],
  ["Role", (entry) => entry.role, ".wide"],
  ["Action", (entry) => h("code", entry.action), ".wide"],
  ["Object", (entry) => [h("code.narrow", entry.action), entry.object ?? NONE], ".text"],
  ["Outcome", ({ outcome }) => badge(outcome, outcome === "done" ? "good" : "bad")],
  ["Details", details, ".text.wide"],
];

export function showAudit(page) {
  page.accept({ before: NUMBERED_PAGES });
  const load = (read) => read("admin/audit", { limit: PAGE_ENTRIES, before: cursorOf(page) });

  function draw({ entries, has_more: hasMore }) {
    const list = entries.length
      ? table("Audit log", COLUMNS, entries, (entry) => ({ "data-key": entry.id }))
      : empty("No entries", "Each admin write shows here, and each refused one.");
    update(page.body, h("section.card.audit", list, pager(page, hasMore && entries.at(-1).id)));
  }

  page.watch(load, draw, 3000);
}

function details(entry) {
  const known = Object.entries(entry.details).filter(([, value]) => value != null);
  return known.map(([name, value]) => `${name}: ${inline(value)}`).join(", ") || null;
}
