// Titles reach the page through textContent alone, so they stay text.

export const $ = id => document.getElementById(id);
export const nameOf = entry => entry.title ?? entry.item;

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A title, and under it the id and whatever else tells the item apart.
export function described(entry, ...remarks) {
  const id = entry.title === null ? [] : ["id " + entry.item];
  const note = [...id, ...remarks].filter(Boolean).join(" · ");
  return [
    element("span", {className: "title", textContent: nameOf(entry)}),
    element("span", {className: "soft", textContent: note}),
  ];
}

export function row(entry, main, showSimilar) {
  const similar = element("button", {
    className: "link",
    textContent: "Similar",
    ariaLabel: "Similar to " + nameOf(entry),
    onclick: () => showSimilar(entry),
  });
  return element("li", {}, element("div", {className: "row"}, main, similar));
}

// A button for each key of a Map, which removes it. The focus goes to `field` after the last.
export function showChips(box, chosen, label, field, changed) {
  box.replaceChildren(...[...chosen].map(([key, value], place) => element("button", {
    textContent: label(value),
    ariaLabel: "Remove " + label(value),
    onclick() {
      chosen.delete(key);
      changed();
      (box.children[place] ?? box.lastChild ?? field).focus();
    },
  })));
}

// The arrows move among the buttons of a list's rows. Above the first lies `field`, if given.
export function moveByArrows(list, field) {
  list.onkeydown = event => {
    const rows = [...list.children].map(item => [...item.querySelectorAll("button")]);
    const line = rows.findIndex(buttons => buttons.includes(event.target));
    if (line < 0) return;
    const column = rows[line].indexOf(event.target);
    const targets = {
      ArrowDown: rows[line + 1]?.[column],
      ArrowUp: line ? rows[line - 1][column] : field,
      ArrowRight: rows[line][column + 1],
      ArrowLeft: rows[line][column - 1],
      Escape: field,
    };
    if (!(event.key in targets) || event.altKey) return;
    event.preventDefault();
    targets[event.key]?.focus();
  };
}
