// The keyboard's shortcuts, and the buttons that decide something for good.
//
// Such a button is pressed only by a click, or by Enter once the keyboard has moved to it. It sleeps
// for a moment whenever what it would decide appears or changes, so that nothing meant for the
// screen before can reach it. Words typed outside a field switch the shortcuts off.

import { button, toast } from "./dom.js";

const WAKES_AFTER_MS = 500, QUIET_MS = 2000;
const MODIFIERS = ["Shift", "Control", "Alt", "Meta"];
const hint = document.getElementById("hushed");
let hushTimer, lastKey;

/** A button that decides. Unless it only `refuses`, it sleeps for as long as it stands inside a `[data-held]`. */
export function deliberate(label, act, { key, refuses = false } = {}) {
  const element = button(`.primary.deliberate${refuses ? ".danger" : ""}`, label, (event) => {
    if (element.ariaDisabled) toast("Nothing was sent. Look at the call first, then press again.", "bad");
    else if (event.detail < 2) act();
  }, key);
  let timer;
  element.doze = () => {
    element.ariaDisabled = "true";
    clearTimeout(timer);
    timer = setTimeout(() => (element.ariaDisabled = !refuses && element.closest("[data-held]") ? "true" : null), WAKES_AFTER_MS);
  };
  element.addEventListener("keydown", (event) => {
    if (event.key === "Enter") {
      if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) event.preventDefault();
    } else if (event.key !== "Tab" && !MODIFIERS.includes(event.key)) {
      if (event.key === " ") hush(); // as in "a refund", which is no wish to press it
      leave(element);
    }
  });
  element.doze();
  return element;
}

/** Put these buttons to sleep for a moment. */
export function doze(within = document) {
  for (const each of within.querySelectorAll(".deliberate")) each.doze();
}

/** Switch the shortcuts off until the typing stops. */
export function hush() {
  hint.hidden = false;
  clearTimeout(hushTimer);
  hushTimer = setTimeout(listen, QUIET_MS);
}

/** Call this before taking an element away: the rest of a sentence typed in it must not act. */
export const hushIfTypingIn = (element) => element.contains(document.activeElement) && isField(document.activeElement) && hush();

const listen = () => (hint.hidden = true);
const isField = (element) => element.matches("input, textarea, select");
const leave = (element) => (element.parentElement?.closest("[tabindex]") ?? document.getElementById("page")).focus({ preventScroll: true });

function marked(key) {
  const all = [...document.querySelectorAll("[data-key]")].filter((each) => each.dataset.key === key && each.checkVisibility());
  return all.find((each) => document.activeElement.closest("article")?.contains(each)) ?? all[0];
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}

/** A key moves to a field, or to a button that decides. Anything else it presses. */
function reach(target, isDoubled) {
  if (!target.matches(".deliberate") || isDoubled || !isInView(target)) doze();
  if (target.matches(".deliberate") || isField(target)) target.focus();
  else target.click();
}

/** `commands` maps a key to a function. Other shortcuts are the elements with a `data-key`. */
export function onKey(event, commands) {
  const { key, target } = event, isDoubled = key === lastKey;
  lastKey = key;
  if (document.querySelector("dialog[open]") || event.isComposing) return;
  if (["Escape", "Enter"].includes(key) && target.matches(key === "Enter" ? ".filters input" : ".filters *")) {
    event.preventDefault(); // which keeps the search
    return leave(target);
  }
  if (key === "Escape") {
    const back = hint.hidden && marked("Esc");
    listen();
    if (back) back.click();
    else if (isField(target)) leave(target);
    return;
  }
  if (isField(target)) return;
  const isCharacter = [...key].length === 1 || ["Backspace", "Dead", "Process"].includes(key);
  if (!hint.hidden && (isCharacter || key === "Enter") && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    return hush();
  }
  if (!isCharacter || key === " " || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  const found = marked(key);
  if (found) return reach(found, isDoubled);
  doze();
  (commands[key] ?? hush)();
}

addEventListener("pointerdown", listen);
addEventListener("focusin", ({ target }) => isField(target) && listen());
