// All data is written to the page through these functions. None of them parses markup.

export const getById = id => document.getElementById(id);

// setText does not rewrite unchanged text, so that a refresh keeps the user's selection.
export function setText(element, text, tone) {
  if (element.textContent !== String(text)) element.textContent = text;
  if (tone) element.dataset.tone = tone;
}

const instancesByParent = new WeakMap();

// renderList adds an instance of the template to parent for each item, and calls fill
// with the instance's data-part elements. An item reuses its instance while its key is
// unchanged, so that a refresh does not remove the focus or interrupt a click.
export function renderList(parent, template, items, getKey, fill) {
  const previous = instancesByParent.get(parent) ?? new Map();
  const current = new Map();
  for (const item of items) {
    let key = String(getKey(item));
    while (current.has(key)) key += "\n";
    const instance = previous.get(key) ?? instantiateTemplate(template);
    previous.delete(key);
    current.set(key, instance);
    fill(instance.parts, item);
  }
  for (const { root } of previous.values()) root.remove();
  let next = parent.firstElementChild;
  for (const { root } of current.values()) {
    if (root === next) next = next.nextElementSibling;
    else parent.insertBefore(root, next);
  }
  instancesByParent.set(parent, current);
}

function instantiateTemplate(template) {
  const fragment = document.importNode(getById(template).content, true);
  const parts = [...fragment.querySelectorAll("[data-part]")].map(part => [part.dataset.part, part]);
  return { root: fragment.firstElementChild, parts: Object.fromEntries(parts) };
}
