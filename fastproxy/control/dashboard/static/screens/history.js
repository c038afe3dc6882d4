import { h, update } from "../dom.js";
import { perVersion } from "../feed.js";
import { moment } from "../format.js";
import { NUMBERED_PAGES, cursorOf, pager } from "../paging.js";
import { badge, empty, muted, tokenAndAuthor } from "../widgets.js";
import { difference } from "./difference.js";
import { rollBack } from "./rollback.js";

const PAGE_VERSIONS = 20;
const CHANGES_UNFOLDED = 6;

export function showHistory(page) {
  page.accept({ before: NUMBERED_PAGES });
  const load = perVersion((read, before) =>
    read("admin/snapshots", { limit: PAGE_VERSIONS, before }),
  );

  function actionFor(version, current) {
    if (version === current) return badge("current", "good");
    if (!page.may("rollback")) return h("span");
    const name = `Roll back to version ${version}`;
    return page.actionButton("Roll back", name, (calls) => rollBack(page, calls, version));
  }

  function draw({ current, snapshots, has_more: hasMore }) {
    const versions = snapshots.map((each) => versionCard(each, actionFor(each.version, current)));
    const nothing = h(
      "section.card",
      empty("No versions", "Each published configuration shows here."),
    );
    const turns = pager(page, hasMore && snapshots.at(-1).version);
    update(page.body, versions.length ? versions : nothing, turns);
  }

  page.watch((read) => load(read, cursorOf(page)), draw, 2000);
}

function versionCard({ version, time, token, author, source, note, changes }, action) {
  const isLong = changes.length > CHANGES_UNFOLDED;
  const rest = changes.slice(CHANGES_UNFOLDED);
  return h(
    "section.card.version",
    { "data-key": version, "aria-label": `Version ${version}` },
    h("header", h("h2", `Version ${version}`), badge(source), action),
    h("p.muted", moment(time), " · ", publisher(token, author), note && ` · ${note}`),
    changes.length ? difference(changes.slice(0, CHANGES_UNFOLDED)) : muted("No differences."),
    isLong && h("details", h("summary", `${rest.length} more`), difference(rest)),
  );
}

/** Unless the token is a built-in one, `author` already reads "token (declared)". */
function publisher(token, author) {
  const isJoined = token && author.startsWith(`${token} (`) && author.endsWith(")");
  const declared = isJoined ? author.slice(token.length + 2, -1) : author;
  return tokenAndAuthor(token, declared, "no token recorded");
}
