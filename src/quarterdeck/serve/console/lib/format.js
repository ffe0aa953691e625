// Numbers, times and values, as people read them.

import { url } from "./api.js";
import { h } from "./dom.js";

export const STATUSES = {
  queued: "Queued", running: "Running", paused: "Needs a person", frozen: "Frozen", completed: "Completed",
  blocked: "Escalated", budget_exhausted: "Out of budget", failed: "Failed", cancelled: "Cancelled",
};
const WORTH_CUTTING = 40; // characters
export const KINDS = {
  approval: "Approval", confirmation: "Confirmation", in_doubt: "Write in doubt", question: "Question",
  failed_write: "Failed write", overruled: "Happened after all",
};

/** Whether an item only reports how a write ended. */
export const isReport = ({ kind }) => ["failed_write", "overruled"].includes(kind);

export const badge = (status) => h(`span.badge.${status}`, STATUSES[status] ?? KINDS[status] ?? status);
export const number = (n) => Math.round(n).toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");

export function dollars(cost) {
  if (cost == null) return "–";
  const n = Number(cost);
  return n > 0 && n < 0.0001 ? "<$0.0001" : `$${n.toFixed(n > 0 && n < 1 ? 4 : 2)}`;
}

/** A cost that leaves out some model calls, whose price is unknown. */
export const atLeast = (cost, unpriced) => (!unpriced ? dollars(cost) : Number(cost) > 0 ? `≥ ${dollars(cost)}` : "–");
export const noPrice = (unpriced) => unpriced > 0 && `no price is known for ${count(unpriced, "model call")}`;

// A model's 480.0 and 12.5 are the sums that people write as 480 and 12.50.
const asMoney = (digits) => String(digits).replace(/^(-?\d+)\.(\d)$/, (_, whole, tenths) => (tenths === "0" ? whole : `${whole}.${tenths}0`));

/** An argument, with a sum of money spelled as one. Other text, such as the version "2.0", stays as it is. */
export const argument = (name, value) => (typeof value === "string" && /amount|price|total|cost/i.test(name) ? asMoney(value) : value);

/** An exact decimal, with its thousands set apart. */
export const amount = (digits) => asMoney(digits).replace(/^-?\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
/** A sum of the inbox with its units, so that 24,000 cents are not read as 24,000 euros. */
export const sumText = (digits, { currency, unit }) => [amount(digits), currency, unit && `${unit} units`].filter(Boolean).join(" ");

export const dateTime = (at) => new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  return roughly(seconds);
}

export function roughly(seconds) {
  if (seconds < 3570) return `${Math.max(1, Math.round(seconds / 60))} min`;
  return seconds < 86400 ? `${Math.round(seconds / 3600)} h` : count(Math.round(seconds / 86400), "day");
}

function relative(at) {
  const past = Date.now() / 1000 - at;
  if (Math.abs(past) < 45) return past > -5 ? "just now" : "in under a minute";
  return past > 0 ? `${roughly(past)} ago` : `in ${roughly(-past)}`;
}

export function when(at) {
  const date = new Date(at * 1000);
  return h("time", { title: date.toLocaleString(), "data-at": at }, relative(at));
}

setInterval(() => {
  for (const time of document.querySelectorAll("time[data-at]")) time.textContent = relative(time.dataset.at);
}, 20_000);

export const isRecord = (value) => value?.constructor === Object;
export const text = (value, indent) => (typeof value === "string" ? value : JSON.stringify(value, null, indent));

export const callText = (tool, args) =>
  `${tool}(${isRecord(args) ? Object.entries(args).map(([name, v]) => `${name}=${JSON.stringify(argument(name, v))}`).join(", ") : args ?? ""})`;

export const callerText = (caller) =>
  isRecord(caller) ? Object.entries(caller).map(([name, v]) => `${name}: ${text(argument(name, v))}`).join(" · ") : text(caller);

/** A caller in short: the values alone. */
export const callerName = (caller) =>
  caller == null ? "" : isRecord(caller) ? Object.values(caller).map((v) => text(v)).join(" · ") : text(caller);

const fieldText = (name, v) => (v === null ? "–" : text(argument(name, v)));

/** Any value. A long one is cut short, with a button that says how much more there is. */
export function value(data, limit = 500) {
  if (data == null || data === "") return null;
  const entries = isRecord(data) ? Object.entries(data) : [];
  if (entries.length && entries.length <= 12) {
    return h("dl.record", entries.map(([name, v]) => [h("dt", name), h("dd", value(fieldText(name, v), limit / 2))]));
  }
  const whole = text(data), kind = typeof data === "string" ? ".text" : ".text.code";
  const start = limit === Infinity ? whole : whole.slice(0, limit).split("\n", 12).join("\n");
  if (whole.length - start.length < WORTH_CUTTING) return h(kind, { dir: "auto" }, whole);
  const rest = `Show ${count(whole.length - start.length, "more character")}`;
  const shown = h(kind, { dir: "auto" }, start, "… ",
    h("button.link", { type: "button", onclick: () => shown.replaceWith(h(kind, { dir: "auto" }, whole)) }, rest));
  return shown;
}

/** A run's files, as downloads. None is ever shown in the page. */
export const attachments = (run_id, files) =>
  files?.length > 0 && h("p.line", files.map(({ digest, media_type, size }) =>
    h("a", { href: url(`files/${digest}`, { run_id }), download: true }, `Attachment: ${media_type}, ${number(Math.ceil(size / 1000))} kB`)));

export const tile = (label, figure, note) => h(".tile", h("dt", label), h("dd", figure, note && h("small", note)));
