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

let toastTimer;
export function toast(text) {
  const place = document.getElementById("toast");
  fill(place, h("p", text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(place), 5000);
}

export const empty = (title, ...more) => h(".empty", h("h2", title), h("p.muted", ...more));

/** A form that is sent once at a time, and shows the server's refusal in place. */
export function form(selector, send, ...children) {
  const problem = h("p.problem", { role: "alert" });
  const element = h(`form${selector}`, ...children, problem);
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) element.requestSubmit();
  });
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await send(event.submitter);
    } catch (error) {
      fill(problem, error.message);
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

export const field = (label, control, hint) =>
  h("label.field", h("span", label, hint && h("small", hint)), control);

export const button = (selector, label, onclick, key) =>
  h(`button${selector}`, { type: onclick ? "button" : "submit", onclick: onclick ?? undefined, "data-key": key },
    label, key && h("kbd", { "aria-hidden": "true" }, key));
