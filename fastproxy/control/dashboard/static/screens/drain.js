import { h } from "../dom.js";
import { notice } from "../widgets.js";

/** For a provider, or with `address` for one of its endpoints. */
export function drainButton(page, { name, address, drained }) {
  const label = address ? `${name} at ${address}` : name;
  const query = address ? { endpoint: address } : {};
  const path = `admin/providers/${encodeURIComponent(name)}/drain?${new URLSearchParams(query)}`;

  async function drain({ read, write }) {
    const effect = await read("admin/fleet/drain-effect", { provider: name, ...query });
    const isAgreed = await page.confirmed(
      `Drain ${label}?`,
      "Drain",
      placesNotice("bad", "Nothing would be left to serve:", effect.unserved),
      placesNotice("warn", "Only unhealthy backends would be left for:", effect.only_unhealthy),
      h("p", "It gets no new requests until it is undrained. Open ones finish."),
    );
    if (!isAgreed) return null;
    const { inflight } = await write("POST", path);
    return notice("good", `Drained ${label}. Requests still open there: ${inflight}.`);
  }

  async function undrain({ write }) {
    await write("DELETE", path);
    return notice("good", `Undrained ${label}.`);
  }

  const [text, action] = drained ? ["Undrain", undrain] : ["Drain", drain];
  return page.actionButton(text, `${text} ${address ?? name}`, action);
}

export function placesNotice(tone, title, places) {
  const names = places.map(({ name, route }) => (route ? `${name} (by its route ${route})` : name));
  return places.length > 0 && notice(tone, h("strong", title), " ", names.join(", "));
}
