// Elements and figures. Text reaches the page only as text nodes, never as markup.
"use strict";

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

const styled = (tag, className, ...children) => el(tag, { className }, ...children);
const soft = (...children) => styled("p", "soft", ...children);
const hash = (text) => text && styled("span", "hash", text);
const card = (title, ...children) => styled("section", "card", title && el("h2", {}, title), ...children);
const fate = (name) => (name ? styled("span", `fate ${name}`, name) : "no update");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const total = (values) => values.reduce((sum, value) => sum + (value ?? 0), 0);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const moment = (seconds) => new Date(seconds * 1000).toLocaleString();
const formatter = (options) => {
  const format = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? "" : format.format(value));
};
const figure = formatter({ maximumSignificantDigits: 4 });
const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const whole = formatter({});
const exact = formatter({ maximumSignificantDigits: 7 });

function size(bytes) {
  if (bytes == null) return "";
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return `${compact(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function facts(pairs, className = "") {
  const shown = pairs.filter(([, value]) => value || value === 0);
  return styled(
    "dl",
    className,
    shown.flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]),
  );
}

function listed(items) {
  return items.flatMap((item, place) => (place ? [", ", item] : [item]));
}

// Leaves a box alone unless what it shows has changed, so that a selection or an open detail survives.
function redraw(box, shown, draw) {
  const key = JSON.stringify(shown);
  if (box.drawn !== key) box.replaceChildren(...[draw()].flat(2).filter(Boolean));
  box.drawn = key;
}
