import { send, session } from "../api.js";
import { h, update } from "../dom.js";
import { field, form, notice } from "../widgets.js";

const NO_GROUP =
  "Your sign-in is valid, but none of your groups has a role here. An admin can give one a role in oidc.admin_groups.";

/** `unexplained` is for a missing or unknown token. */
export function explainRefusal({ status, code, message }, unexplained) {
  if (code === "no_matching_group") return NO_GROUP;
  if (status !== 401) return message;
  // Every 401 has the same code, and only a JWT's has a cause, such as "the token has expired".
  return message.startsWith("the token ") ? `The sign-in was refused: ${message}.` : unexplained;
}

export function signInForm(title, message, onSignedIn) {
  const trouble = h("div", { role: "alert" }, message && notice("bad", message));

  async function signIn(values) {
    const token = values.token.trim();
    let me;
    try {
      me = await send("GET", "admin/me", { token });
    } catch (error) {
      update(trouble, notice("bad", explainRefusal(error, "That is not the admin token.")));
      return;
    }
    session.begin(token);
    onSignedIn(me);
  }

  return form(
    "form.card.sign-in",
    signIn,
    h("h1", title),
    h(
      "p.muted",
      "Use a token that was made for you, or a JWT from your identity provider. The built-in token is ",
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
