import { send, session } from "../api.js";
import { h, update } from "../dom.js";
import { field, form, notice } from "../widgets.js";

export function signInForm(message, onSignedIn) {
  const trouble = h("div", { role: "alert" }, message && notice("bad", message));

  async function signIn(values) {
    const token = values.token.trim();
    try {
      await send("GET", "admin/fleet", { token });
    } catch (error) {
      update(
        trouble,
        notice("bad", error.status === 401 ? "That is not the admin token." : error.message),
      );
      return;
    }
    session.begin(token);
    onSignedIn();
  }

  return form(
    "form.card.sign-in",
    signIn,
    h("h1", "Sign in"),
    h(
      "p.muted",
      "Use ",
      h("code", "FASTPROXY_ADMIN_TOKEN"),
      ", or else the file ",
      h("code", "admin-token"),
      " in the data directory. Only this tab keeps it.",
    ),
    trouble,
    field(
      "Admin token",
      h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
    ),
    h("button.primary", "Sign in"),
  );
}
