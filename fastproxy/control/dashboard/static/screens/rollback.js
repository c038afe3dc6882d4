import { ApiError } from "../api.js";
import { h } from "../dom.js";
import { notice } from "../widgets.js";
import { difference } from "./difference.js";

const CHANGED =
  "The configuration changed meanwhile, so nothing was rolled back. Here is the history as it is now.";
const IF_LOST = "If it was, any keys that its question listed are revoked.";

export async function rollBack(page, { ask, write }, version) {
  const path = `admin/snapshots/${version}/rollback`;
  const previewAt = (ifMatch) => ask(`${path}?dry_run=true`, { ifMatch });
  let preview = await previewAt();
  if (!preview.is_new) return notice("info", `Version ${version} is the same as the current one.`);
  const current = preview.version - 1;
  try {
    // Minting a key makes no version, so If-Match would not notice one.
    let agreed;
    do {
      if (!(await agreesTo(page, version, preview, Boolean(agreed)))) return null;
      agreed = preview.revoked_keys;
      preview = await previewAt(current);
    } while (Object.keys(preview.revoked_keys).some((id) => !(id in agreed)));
    const done = await write("POST", path, { ifMatch: current, ifLost: IF_LOST });
    if (page.query.has("before")) page.choose({ before: null });
    const harms = harmsOf(done, "These keys were revoked:");
    const said = `Rolled back to version ${version}, as version ${done.version}.`;
    return [notice(harms.length ? "warn" : "good", said), harms];
  } catch (error) {
    throw error.status === 412 ? new ApiError(412, CHANGED) : error;
  }
}

function agreesTo(page, version, preview, isAgain) {
  return page.confirmed(
    `Roll back to version ${version}?`,
    "Roll back",
    isAgain && notice("info", "Nothing is rolled back yet: a key was minted meanwhile."),
    harmsOf(preview, "These keys will be revoked for good, since their principals go:"),
    h("p", "These changes are published as a new version. No revoked key comes back."),
    difference(preview.changes),
  );
}

function harmsOf({ revoked_keys: keys, unreadable_secrets: secrets, warnings }, ofKeys) {
  const listing = (tone, title, lines) =>
    lines.length ? [notice(tone, h("strong", title), "\n", lines.join("\n"))] : [];
  const revoked = Object.entries(keys).map(([id, principal]) => `${id} of ${principal}`);
  return [
    ...listing("bad", ofKeys, revoked),
    ...listing("bad", "These secrets can't be read, so what needs them is out of use:", secrets),
    ...listing("warn", "Warnings:", warnings),
  ];
}
