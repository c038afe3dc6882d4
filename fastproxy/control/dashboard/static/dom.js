const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `h("td.number", {title}, ...children)`. A string child is always text, never markup. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

/**
 * Gives `parent` these children, keeping the nodes it has where it can, so that a refresh takes
 * away no focus, selection, scroll position or half-made click. `data-key` tells siblings apart.
 */
export function update(parent, ...children) {
  const keyOf = (node) => node.dataset?.key;
  const wanted = present(children).map((it) => (it instanceof Node ? it : new Text(it)));
  const keyed = new Map([...parent.childNodes].map((node) => [keyOf(node), node]));
  const unkeyed = [...parent.childNodes].filter((node) => keyOf(node) === undefined);
  const nodes = wanted.map((fresh) => {
    const old = keyOf(fresh) === undefined ? unkeyed.shift() : keyed.get(keyOf(fresh));
    return old?.nodeName === fresh.nodeName ? copyInto(old, fresh) : fresh;
  });
  const kept = new Set(nodes);
  for (const node of [...parent.childNodes]) if (!kept.has(node)) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index]);
  });
}

function copyInto(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    // Only the user folds and unfolds.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  update(old, [...fresh.childNodes]);
  return old;
}
