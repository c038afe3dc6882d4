import { ApiError, get, send } from "../api.js";

/** Mappings in which the first entry that fits wins, so that a new order is a change. */
const ORDERED = ["oidc.groups", "oidc.admin_groups"];

/** What going back to `version` would change. If `mayChangeWebhook`, that may not be all. */
export async function previewRollback(page, version, current) {
  const { config } = await get(`admin/snapshots/${version}`);
  if (page.may("publish")) {
    return send("POST", "admin/snapshots?dry_run=true", { body: config, ifMatch: current });
  }
  // The gateway's own preview is a publish's dry run, which is for admins.
  const now = await get("admin/snapshots/current");
  if (now.version !== current) throw new ApiError(412, "The configuration has changed.");
  const changes = changesBetween(now.config, config);
  if (changes.some(({ path }) => path.startsWith("oidc"))) {
    const message = `Version ${version} differs in oidc, so only an admin may roll back to it.`;
    throw new ApiError(403, message);
  }
  const hidesWebhook = ({ alerts }) => typeof alerts?.webhook === "string";
  return { changes, mayChangeWebhook: [now.config, config].every(hidesWebhook) };
}

const isMapping = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

function changesBetween(older, newer, parent = "") {
  const [olds, news] = [older, newer].map((each) => new Map(Object.entries(each)));
  return [...new Set([...olds.keys(), ...news.keys()])].flatMap((key) => {
    const [path, before, after] = [parent + key, olds.get(key), news.get(key)];
    // A section that comes or goes is shown entry by entry.
    const sides = parent ? [before, after] : [before ?? {}, after ?? {}];
    if (sides.every(isMapping) && !ORDERED.includes(path))
      return changesBetween(...sides, `${path}.`);
    if (JSON.stringify(before) === JSON.stringify(after)) return [];
    const kind = !olds.has(key) ? "added" : !news.has(key) ? "removed" : "changed";
    return { kind, path, before, after };
  });
}
