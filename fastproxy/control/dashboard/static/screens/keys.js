import { openDialog } from "../dialogs.js";
import { h, update } from "../dom.js";
import { perVersion } from "../feed.js";
import { moment } from "../format.js";
import {
  badge,
  button,
  card,
  chosenIn,
  empty,
  field,
  form,
  muted,
  notice,
  offer,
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
const IF_LOST =
  "To see the key, press Create key again with the same fields: that makes no second one.";

const clamped = (title) => h("span.clamped", { title }, title);

export function showKeys(page) {
  page.accept({});
  const principals = select("principal", []);
  const creation = form(
    "form.new-key",
    (values) => page.act("Create key", (calls) => create(calls, values)),
    field("Principal", principals),
    field("Name", h("input", { name: "name", placeholder: "Optional", autocomplete: "off" })),
    field("Expires", select("expires", LIFETIMES)),
    h("button.primary", "Create key"),
  );
  const [lack, list] = [noPrincipals(page.me.project), h("div")];
  page.body.append(card("New key", creation, lack), list);

  async function create({ write }, { principal, name, expires }) {
    const body = { principal, name: name.trim() || null, expires: expires || null };
    // It outlasts this screen, since there is no other chance to see the key.
    await showOnce(page.shell.signal, await write("POST", "admin/keys", { body, ifLost: IF_LOST }));
  }

  async function revoke({ write }, { id, principal }) {
    const explanation = h("p", h("code", id), " is refused from now on. This can't be undone.");
    const question = `Revoke this key of ${principal}?`;
    if (!(await page.confirmed(question, "Revoke", explanation))) return null;
    await write("DELETE", `admin/keys/${encodeURIComponent(id)}`);
    return notice("good", `Revoked ${id}.`);
  }

  const columns = [
    ["Principal", (key) => [clamped(key.principal), h("small.narrow.muted", key.id)], ".text"],
    ["Name", (key) => key.name && clamped(key.name), ".text"],
    ["Id", (key) => h("code", key.id), ".wide"],
    ["Created", (key) => moment(key.created), ".wider"],
    ["Expires", (key) => (key.expires ? moment(key.expires) : muted("never")), ".wide"],
    ["State", state],
    [
      "Action",
      (key) =>
        !key.revoked && page.actionButton("Revoke", `Revoke ${key.id}`, (to) => revoke(to, key)),
      ".number",
    ],
  ];

  const loadPrincipals = page.me.project
    ? async (read) => (await read("admin/me")).principals
    : perVersion(async (read) => Object.keys(await read("admin/principals")));

  function draw([{ keys }, names]) {
    const pairs = names.map((name) => [name, name]);
    offer(principals, pairs, chosenIn(principals));
    [creation.hidden, lack.hidden] = [!names.length, names.length > 0];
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

  page.watch((read) => Promise.all([read("admin/keys"), loadPrincipals(read)]), draw, 2000);
}

function state({ revoked, expires }) {
  if (revoked) return badge("revoked", "bad");
  return expires && Date.parse(expires) <= Date.now()
    ? badge("expired", "warn")
    : badge("active", "good");
}

function noPrincipals(project) {
  const code = (text) => h("code", text);
  const advice = project
    ? `Ask an admin to add one to ${project}.`
    : ["Add one under ", code("principals"), ", without ", code("anonymous"), ", and publish."];
  return empty("No principals", "A key belongs to a principal. ", advice);
}

function showOnce(signal, { key, principal }) {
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
    signal,
    "modal",
    `New key for ${principal}`,
    warning,
    secret,
    h("footer", button("Copy", copy), h("button.primary", "Done")),
  );
}
