// Building the page. Strings only ever become text nodes, and the server's policy forbids the rest.

// Characters that draw nothing or reorder a line could disguise an amount or an address.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2060\u2066-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;
const byCode = (c) => `⟨U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;
export const visible = (text) => String(text).replace(UNSEEN, byCode);

/** Also show the joiners and direction marks that prose may need, but that a call must not hide. */
export function exactly(element) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replace(/\p{Default_Ignorable_Code_Point}/gu, byCode);
  return element;
}

const nodes = (children) =>
  children.flat(Infinity).filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(child)));

/** h("a.row", {href}, "text", child): an element, its classes, its attributes and its children. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...nodes(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));

/** Redraw only if the data changed, and keep the keyboard where it was. */
export function redraw(element, data, draw) {
  const key = JSON.stringify(data);
  if (element.drawn === key) return;
  element.drawn = key;
  const href = element.contains(document.activeElement) && document.activeElement.getAttribute("href");
  fill(element, draw());
  if (href) [...element.querySelectorAll("a")].find((a) => a.getAttribute("href") === href)?.focus({ preventScroll: true });
}

/** Make `wanted` the element's children. Those that stay are not touched, so focus and scrolling hold. */
export function arrange(element, wanted) {
  const stays = new Set(wanted);
  for (const child of [...element.children]) if (!stays.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

/** Gives a function that shows a list of data as the element's children, drawing only what changed. */
export function rowsIn(element, draw) {
  let drawn = new Map();
  return (list) => {
    drawn = new Map(list.map((data) => {
      const key = JSON.stringify(data);
      return [key, drawn.get(key) ?? draw(data)];
    }));
    arrange(element, [...drawn.values()]);
  };
}

let toastTimer;
export function toast(text, tone = "") {
  const place = document.getElementById("toast");
  if (!tone && place.querySelector(".bad")) return; // good news never covers bad
  fill(place, h(`p.${tone}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(place), tone ? 8000 : 4000);
}

export const empty = (title, ...more) => h(".empty", h("h2", title), h("p.muted", ...more));
export const loading = () => h("p.muted.loading", "Loading…");
export const notLoaded = (what, error) =>
  h("p.trouble", { role: "alert" }, `${what} could not be loaded. ${error.message}`, error.mayPass && " Trying again…");

/** A form that does one thing at a time, through `attempt`, and shows a refusal in place. */
export function form(selector, send, ...children) {
  const problem = h("p.problem", { role: "alert" });
  const element = h(`form${selector}`, ...children, problem);
  element.attempt = async (work) => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await work();
    } catch (error) {
      fill(problem, error.message);
      problem.scrollIntoView({ block: "nearest" });
    } finally {
      element.ariaBusy = null;
    }
  };
  // Enter in a field sends the form, with Ctrl where it would begin a line. On a button it is that button's.
  element.addEventListener("keydown", (event) => {
    const { key, target, ctrlKey, metaKey, repeat, isComposing } = event;
    if (key !== "Enter" || isComposing || !target.matches(ctrlKey || metaKey ? "input, select, textarea" : "input, select")) return;
    event.preventDefault();
    if (!repeat) element.requestSubmit();
  });
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    element.attempt(() => send(event.submitter));
  });
  return element;
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label, hint && h("small", hint)), control);

export const select = (label, options) =>
  h("select", { "aria-label": label }, Object.entries(options).map(([value, name]) => h("option", { value }, name)));

export const button = (selector, label, onclick, key) =>
  h(`button${selector}`, { type: onclick ? "button" : "submit", onclick: onclick ?? undefined, "data-key": key },
    label, key && h("kbd", { "aria-hidden": "true" }, key));
