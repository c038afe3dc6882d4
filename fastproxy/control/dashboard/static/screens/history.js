import { ApiError, get, send } from "../api.js";
import { h, update } from "../dom.js";
import { inline, moment } from "../format.js";
import { badge, button, confirmed, empty, muted, notice, tokenAndAuthor } from "../widgets.js";
import { previewRollback } from "./rollback-preview.js";

const PAGE_VERSIONS = 20;
const CHANGES_UNFOLDED = 6;
const HIDDEN_WEBHOOK = "alerts.webhook may change too. Only an admin sees its address.";

// It never refreshes by itself: a rollback must be judged against the version that was on screen.
export function showHistory(page) {
  let before;

  function turnTo(version) {
    before = version;
    refresh();
  }

  async function rollBack(version, current) {
    try {
      const unchanged = `Version ${version} is the same as the current one.`;
      const { changes, mayChangeWebhook } = await previewRollback(page, version, current);
      if (!changes.length && !mayChangeWebhook) return unchanged;
      const explanation = h(
        "p",
        "These changes are published as a new version. A principal that goes loses its keys for good, and no revoked key comes back.",
      );
      if (
        !(await confirmed(
          `Roll back to version ${version}?`,
          "Roll back",
          explanation,
          difference(changes),
          mayChangeWebhook && notice("info", HIDDEN_WEBHOOK),
        ))
      )
        return null;
      const published = await send("POST", `admin/snapshots/${version}/rollback`, {
        ifMatch: current,
      });
      if (!published.is_new) return unchanged;
      turnTo();
      return [
        `Rolled back to version ${version}, as version ${published.version}.`,
        ...published.warnings,
      ].join("\n");
    } catch (error) {
      if (error.status !== 412) throw error;
      turnTo();
      throw new ApiError(
        412,
        "The configuration changed meanwhile, so nothing was rolled back. Here is the history as it is now.",
      );
    }
  }

  function draw({ current, snapshots, has_more: hasMore }) {
    const versions = snapshots.map((snapshot) => {
      const { version } = snapshot;
      const action = button("Roll back", () => page.act(() => rollBack(version, current)), {
        "aria-label": `Roll back to version ${version}`,
      });
      if (version === current) return versionCard(snapshot, badge("current", "good"));
      return versionCard(snapshot, page.may("rollback") ? action : h("span"));
    });
    const turns = h(
      "footer",
      button("Newest", () => turnTo(), { disabled: !before }),
      button("Older", () => turnTo(snapshots.at(-1).version), { disabled: !hasMore }),
    );
    const nothing = h(
      "section.card",
      empty("No versions", "Each published configuration shows here."),
    );
    update(page.body, versions.length ? versions : nothing, (before || hasMore) && turns);
  }

  const refresh = page.watch(
    () => get("admin/snapshots", { limit: PAGE_VERSIONS, ...(before && { before }) }),
    draw,
  );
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

function difference(changes) {
  const line = ({ kind, path, before, after }) =>
    h(
      "li",
      h("span", path),
      h(
        "div",
        kind !== "added" && h("del", inline(before)),
        kind !== "removed" && h("ins", inline(after)),
      ),
    );
  return h("ul.difference", changes.map(line));
}
