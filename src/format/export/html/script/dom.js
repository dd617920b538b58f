// Builds elements. Strings only ever become text nodes and attribute values, never markup.

import { printable } from "./words.js";

/** @typedef {Record<string, string | number>} Attributes */

/** @param {Element} element @param {Child[]} children */
export function fill(element, children) {
  element.replaceChildren();
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? printable(child) : child);
  }
}

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, printable(String(value)));
  }
  fill(element, children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {(Child | Child[])[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children.flat());
}

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} label @param {() => void} action @param {Attributes} attributes */
export function button(label, action, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", action);
  return element;
}

/** @param {string} label @param {(text: string) => void} action Gets the text in lower case. */
export function searchBox(label, action) {
  const element = html("input", { type: "search", placeholder: label, "aria-label": label });
  element.addEventListener("input", () => action(element.value.trim().toLowerCase()));
  return element;
}

/** @param {string} label @param {string[]} options @param {(index: number) => void} action */
export function choice(label, options, action) {
  const element = html(
    "select",
    { "aria-label": label },
    options.map((it) => html("option", {}, it)),
  );
  element.addEventListener("change", () => action(element.selectedIndex));
  return element;
}

/** Buttons of which one is pressed, at first the first.
 * @param {string[]} labels @param {(index: number) => void} action */
export function switches(labels, action) {
  /** @type {HTMLElement[]} */
  const buttons = labels.map((label, index) => {
    const press = () => {
      for (const it of buttons) it.ariaPressed = `${it === buttons[index]}`;
      action(index);
    };
    return button(label, press, { "aria-pressed": `${index === 0}` });
  });
  return html("div", { class: "switches" }, buttons);
}

/** @param {string} title @param {Child[]} controls @param {(Child | Child[])[]} children */
export function section(title, controls, ...children) {
  const id = title.toLowerCase().replaceAll(" ", "-");
  const head = html("div", { class: "controls" }, html("h2", {}, title), controls);
  return html("section", { id, "aria-label": title }, head, ...children);
}

/** @param {string} colour @param {Child[]} children */
export function legendRow(colour, ...children) {
  return html("div", { class: "legend" }, html("span", { class: `swatch ${colour}` }), children);
}

/** Calls `draw` once `element` has a width, and again when that changes.
 * @param {Element} element @param {() => void} draw */
export function onWidth(element, draw) {
  let width = 0;
  new ResizeObserver(() => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    // Drawing changes the height, which an observer must not do while it is being called.
    requestAnimationFrame(draw);
  }).observe(element);
}
