// Writes, approvals and spend over time: rows of bars over one axis.

import { get } from "./lib/api.js";
import { fill, h, loading, notLoaded, redraw, select } from "./lib/dom.js";
import { atLeast, noPrice, number } from "./lib/format.js";

const HOUR = 3600, DAY = 24 * HOUR;
const SPANS = { day: [24, HOUR], week: [28, 6 * HOUR], month: [30, DAY] }; // bars, and seconds in each
const LEAST_SEEN = 0.03; // of a bar's height
const SUMMED = ["writes", "approved", "tokens", "cost", "unpriced_calls"];

export function activityChart() {
  const span = select("Period", { day: "Last 24 hours", week: "Last 7 days", month: "Last 30 days" }), place = h("div", loading());

  async function look() {
    const chosen = span.value, [bars, step] = SPANS[chosen];
    const starts = barStarts(bars, step);
    try {
      const data = await get("activity", { since: starts[0], step: HOUR });
      if (span.value === chosen) redraw(place, [chosen, data], () => chart(inBars(data.buckets, starts), data.total, step));
    } catch (error) {
      if (place.querySelector(".loading")) fill(place, notLoaded("The chart", error));
    }
  }

  span.oninput = look;
  return { element: h("section.card.activity", h(".line", h("h2", "Over time"), h(".end", span)), place), look };
}

/** When each bar begins, by the reader's own clock, on which a day can have 23 or 25 hours. */
function barStarts(bars, step) {
  const hours = step / HOUR, last = Math.floor(new Date().getHours() / hours) * hours;
  return Array.from({ length: bars }, (_, n) => new Date().setHours(last - (bars - 1 - n) * hours, 0, 0, 0) / 1000);
}

const inBars = (hours, starts) =>
  starts.map((start, n) => {
    const own = hours.filter((hour) => hour.start >= start && hour.start < (starts[n + 1] ?? Infinity));
    return { start, ...Object.fromEntries(SUMMED.map((name) => [name, own.reduce((sum, hour) => sum + Number(hour[name]), 0)])) };
  });

function chart(buckets, total, step) {
  const plainly = (field) => (each) => number(each[field]);
  const inDollars = Number(total.cost) > 0;
  const series = [
    ["Writes", "writes", plainly("writes"), "good"],
    ["Approvals", "approved", plainly("approved"), "warn", "writes with an approver"],
    ["Tokens", "tokens", plainly("tokens"), "lead"],
    inDollars && ["Spend", "cost", (each) => atLeast(each.cost, each.unpriced_calls), "lead", noPrice(total.unpriced_calls)],
  ].filter(Boolean);
  const style = step === DAY ? { month: "short", day: "numeric" } : { weekday: step > HOUR ? "short" : undefined, hour: "2-digit", minute: "2-digit" };
  const label = ({ start }) => new Date(start * 1000).toLocaleString([], style);
  return [
    series.map(([title, field, shown, tone, note]) => {
      const top = Math.max(...buckets.map((each) => Number(each[field])));
      const told = buckets.filter((each) => Number(each[field])).map((each) => `${label(each)}: ${shown(each)}`).join("; ");
      return h(`.series.${tone}`,
        h("dl.tile", h("dt", title), h("dd", shown(total), note && h("small", note))),
        h(".plot", { role: "img", "aria-label": `${title}. ${told || "None."}` },
          buckets.map((each) => h("i", { title: `${label(each)}: ${shown(each)}`, "--share": each[field] && Math.max(each[field] / top, LEAST_SEEN) })),
          top > 0 && h("small", shown({ [field]: top }))));
    }),
    h(".series", { "aria-hidden": "true" }, h("div"),
      h(".axis", [0, buckets.length >> 1, buckets.length - 1].map((n) => h("small", label(buckets[n]))))),
  ];
}
