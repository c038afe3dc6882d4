import { get, send } from "../api.js";
import { h, update } from "../dom.js";
import { moment } from "../format.js";
import {
  badge,
  button,
  card,
  confirmed,
  empty,
  field,
  form,
  muted,
  openDialog,
  select,
  table,
} from "../widgets.js";

const LIFETIMES = [
  ["", "Never"],
  ["1d", "In a day"],
  ["30d", "In 30 days"],
  ["90d", "In 90 days"],
  ["365d", "In a year"],
];

export function showKeys(page) {
  const [creation, list] = [h("div"), h("div")];
  page.body.append(creation, list);

  async function create({ principal, name, expires }) {
    const created = await send("POST", "admin/keys", {
      body: { principal, name: name.trim() || null, expires: expires || null },
    });
    refresh();
    await showOnce(created);
  }

  async function revoke({ id, principal }) {
    const explanation = h("p", h("code", id), " is refused from now on. This can't be undone.");
    if (!(await confirmed(`Revoke this key of ${principal}?`, "Revoke", explanation))) return null;
    await send("DELETE", `admin/keys/${encodeURIComponent(id)}`);
    await refresh();
    return `Revoked ${id}.`;
  }

  const columns = [
    ["Principal", (key) => [key.principal, h("small.narrow.muted", key.id)]],
    ["Name", (key) => key.name, ".text"],
    ["Id", (key) => h("code", key.id), ".wide"],
    ["Created", (key) => moment(key.created), ".wide"],
    ["Expires", (key) => (key.expires ? moment(key.expires) : muted("never")), ".wide"],
    ["State", state],
    [
      "Action",
      (key) =>
        !key.revoked &&
        button("Revoke", () => page.act(() => revoke(key)), { "aria-label": `Revoke ${key.id}` }),
      ".number",
    ],
  ];

  async function loadPrincipals() {
    if (page.me.project) return (await get("admin/me")).principals;
    return Object.keys(await get("admin/principals"));
  }

  function draw([{ keys }, principals]) {
    if (!creation.firstChild)
      creation.append(
        creationCard(principals, page.me.project, (values) => page.act(() => create(values))),
      );
    const nothing = empty(
      "No keys yet",
      "Keys from ",
      h("code", "key_env"),
      " or ",
      h("code", "key_file"),
      " are not listed here.",
    );
    update(
      list,
      card(
        "Minted keys",
        keys.length
          ? table("Keys", columns, keys.toReversed(), (key) => ({ "data-key": key.id }))
          : nothing,
      ),
    );
  }

  const refresh = page.watch(() => Promise.all([get("admin/keys"), loadPrincipals()]), draw);
}

function state({ revoked, expires }) {
  if (revoked) return badge("revoked", "bad");
  return expires && Date.parse(expires) <= Date.now()
    ? badge("expired", "warn")
    : badge("active", "good");
}

function creationCard(principals, project, create) {
  if (!principals.length && project) {
    const hint = `A key belongs to a principal. Ask an admin to add one to ${project}.`;
    return card("New key", empty("No principals", hint));
  }
  if (!principals.length) {
    return card(
      "New key",
      empty(
        "No principals",
        "A key belongs to a principal. Add one under ",
        h("code", "principals"),
        ", without ",
        h("code", "anonymous"),
        ", and publish.",
      ),
    );
  }
  const fields = [
    field("Principal", select("principal", principals)),
    field("Name", h("input", { name: "name", placeholder: "Optional", autocomplete: "off" })),
    field("Expires", select("expires", LIFETIMES)),
  ];
  return card("New key", form("form.new-key", create, fields, h("button.primary", "Create key")));
}

function showOnce({ key, principal }) {
  const secret = h("input.secret", {
    readonly: true,
    value: key,
    "aria-label": "The new key",
    onfocus: () => secret.select(),
  });

  async function copy({ target }) {
    secret.select();
    try {
      await navigator.clipboard.writeText(key);
      target.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages on plain HTTP.
      target.textContent = "Press Ctrl+C or ⌘C";
    }
  }

  const warning = h("p", "Copy it now. Only its hash is stored, so it can't be shown again.");
  return openDialog(
    "modal",
    `New key for ${principal}`,
    warning,
    secret,
    h("footer", button("Copy", copy), h("button.primary", "Done")),
  );
}
