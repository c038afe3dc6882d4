import { h } from "../dom.js";
import { inline } from "../format.js";

/** The changes from one configuration to another. */
export function difference(changes) {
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
