import { h } from "./dom.js";

/**
 * Resolves to the value of the button that closed it. `signal` closes it too, or keeps it from
 * opening. It leaves the document when closed, and what it showed goes with it.
 */
export function openDialog(signal, kind, title, ...content) {
  if (signal.aborted) return Promise.resolve("");
  const dialog = h(
    `dialog.${kind}`,
    { "aria-label": title },
    h("form", { method: "dialog" }, h("h2", title), content),
  );
  // The click or the Enter that opened it may come twice, and must not answer it unread.
  dialog.onclick = ({ detail: clicks, target }) => !(clicks > 1 && target.closest("button"));
  dialog.onkeydown = ({ key, repeat, target }) =>
    !(key === "Enter" && (repeat || target.matches("input")));
  const close = () => dialog.close("");
  signal.addEventListener("abort", close);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      signal.removeEventListener("abort", close);
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

/** A question that would come up over another is not asked. The focus is on neither answer. */
export async function confirmed(signal, question, action, explanation) {
  if (document.querySelector("dialog[open]")) return false;
  const text = h("div.stack", { tabindex: -1, autofocus: true }, explanation);
  const choices = h("footer", h("button", "Cancel"), h("button.danger", { value: "yes" }, action));
  return (await openDialog(signal, "modal", question, text, choices)) === "yes";
}
