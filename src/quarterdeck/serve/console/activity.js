// Writes, approvals and spend over time: three rows of bars over one axis.

import { get } from "./lib/api.js";
import { fill, h, loading, notLoaded, redraw, select } from "./lib/dom.js";
import { count, dollars, number } from "./lib/format.js";

const HOUR = 3600, DAY = 24 * HOUR;
const SPANS = { day: [24, HOUR], week: [28, 6 * HOUR], month: [30, DAY] }; // bars, and seconds in each

export function activityChart() {
  const span = select("Period", { day: "Last 24 hours", week: "Last 7 days", month: "Last 30 days" }), place = h("div", loading());

  async function look() {
    const chosen = span.value, [bars, step] = SPANS[chosen];
    const midnight = new Date().setHours(0, 0, 0, 0) / 1000;
    const since = midnight + (Math.floor((Date.now() / 1000 - midnight) / step) - bars + 1) * step;
    try {
      const data = await get("activity", { since, step });
      if (span.value === chosen) redraw(place, data, () => chart(data, step));
    } catch (error) {
      if (place.querySelector(".loading")) fill(place, notLoaded("The chart", error));
    }
  }

  span.oninput = look;
  return { element: h("section.card.activity", h(".line", h("h2", "Over time"), h(".end", span)), place), look };
}

function chart({ buckets, total }, step) {
  const inDollars = Number(total.cost) > 0;
  const series = [
    ["Writes", "writes", number, "good"],
    ["Approvals", "approved", number, "warn", "writes with an approver"],
    inDollars ? ["Spend", "cost", dollars, "lead", total.unpriced > 0 && `no price is known for ${count(total.unpriced, "run")}`]
      : ["Tokens", "tokens", number, "lead"],
  ];
  const style = step === DAY ? { month: "short", day: "numeric" } : { weekday: step > HOUR ? "short" : undefined, hour: "2-digit", minute: "2-digit" };
  const label = ({ start }) => new Date((start + (step === DAY ? DAY / 2 : 0)) * 1000).toLocaleString([], style);
  return [
    series.map(([title, field, shown, tone, note]) => {
      const top = Math.max(...buckets.map((each) => Number(each[field])));
      const told = buckets.filter((each) => Number(each[field])).map((each) => `${label(each)}: ${shown(each[field])}`).join("; ");
      return h(`.series.${tone}`,
        h("dl.tile", h("dt", title), h("dd", shown(total[field]), note && h("small", note))),
        h(".plot", { role: "img", "aria-label": `${title}. ${told || "None."}` },
          buckets.map((each) => h("i", { title: `${label(each)}: ${shown(each[field])}`, "--share": each[field] / (top || 1) })),
          top > 0 && h("small", shown(top))));
    }),
    h(".series", { "aria-hidden": "true" }, h("div"),
      h(".axis", [0, buckets.length >> 1, buckets.length - 1].map((n) => h("small", label(buckets[n]))))),
  ];
}
