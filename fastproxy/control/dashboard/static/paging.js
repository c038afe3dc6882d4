import { h } from "./dom.js";
import { button } from "./widgets.js";

/** The address has, as `before`, where each page that was turned to begins. */
const cursorsOf = (page) => page.query.get("before")?.split(",") ?? [];

export const NUMBERED_PAGES = /^[1-9]\d{0,17}(,[1-9]\d{0,17})*$/;

export const cursorOf = (page) => cursorsOf(page).at(-1);

/** `next` is where the older page begins, if there is one. */
export function pager(page, next) {
  const cursors = cursorsOf(page);
  if (!cursors.length && !next) return null;
  const turnTo = (wanted) => () => page.choose({ before: wanted.join(",") });
  return h(
    "footer",
    button("Newer", turnTo(cursors.slice(0, -1)), { disabled: !cursors.length }),
    button("Older", turnTo([...cursors, next]), { disabled: !next }),
  );
}
