// A list from the server: filtered by controls that are kept in the URL, and live however far it is paged.

import { get } from "./api.js";
import { button, fill, h, loading, notLoaded } from "./dom.js";
import { isRecord, text } from "./format.js";

const MOST_A_REQUEST = 200, TYPING_MS = 150;

/**
 * `fetchPage(query)` gives a page with `rows` and `next`, and `draw` is given them all, with the time
 * at which they were asked for. `onfilter` is called at once when the rows shown stop being the answer.
 */
export function liveList({ pageName, controls, step, moreLabel, fetchPage, draw, onfilter }) {
  const status = h(".list-status", loading()), more = h("p.more", { hidden: true }, button("", moreLabel, showMore));
  let wanted = step, latest = 0, shown = 0, isLoaded = false, timer;

  const filters = () =>
    Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, control.value.trim()]).filter(([, v]) => v));

  async function look() {
    const turn = ++latest, askedAt = performance.now(), query = filters(), rows = [];
    let first, page;
    try {
      do {
        page = await fetchPage({ ...query, limit: Math.min(wanted - rows.length, MOST_A_REQUEST), after: page?.next });
        first ??= page;
        rows.push(...page.rows);
      } while (page.next && rows.length < wanted);
    } catch (error) {
      if (turn > shown && !(isLoaded && error.mayPass)) fill(status, notLoaded("The list", error));
      return;
    }
    if (turn <= shown) return;
    [shown, isLoaded, more.hidden] = [turn, true, !page.next];
    fill(status);
    draw({ ...first, rows, next: page.next, askedAt, isFiltered: Object.keys(query).length > 0 });
  }

  function showMore() {
    wanted += step;
    return look();
  }

  function showAtLeast(rows) {
    wanted = Math.max(wanted, Math.ceil(rows / step) * step);
    return look();
  }

  function restart(ms) {
    [wanted, shown, isLoaded, more.hidden] = [step, latest, false, true];
    fill(status, loading());
    onfilter();
    clearTimeout(timer);
    timer = setTimeout(look, ms);
  }

  for (const control of Object.values(controls)) {
    control.addEventListener("input", () => {
      history.replaceState(null, "", `#/${pageName}${suffix()}`);
      restart(TYPING_MS);
    });
  }

  /** The filters, as the end of a URL. */
  const suffix = () => `?${new URLSearchParams(filters())}`.replace(/\?$/, "");

  /** Take the filters from a URL's query. */
  function use(query) {
    const before = suffix();
    for (const [name, control] of Object.entries(controls)) {
      const wish = query.get(name) ?? "";
      if (control.options && ![...control.options].some((option) => option.value === wish)) control.append(h("option", { value: wish }, wish));
      control.value = wish;
    }
    if (suffix() !== before) restart(0);
  }

  return { status, more, look, use, suffix, filters, showAtLeast, showMore: () => more.hidden || showMore() };
}

export const pagesOf = (path, field) => async (query) => {
  const page = await get(path, query);
  return { ...page, rows: page[field] };
};

export const searchBox = (placeholder) =>
  h("input.search", { type: "search", placeholder, "aria-label": "Search", maxlength: 200, "data-key": "/" });

const ofCaller = (pageName, caller) => `#/${pageName}?${new URLSearchParams({ caller })}`;

/** The filter by caller that Runs and Writes share, and a link that takes it to the `other` of them. */
export function callerFilter(other) {
  const box = h("input.who", { type: "search", placeholder: "Caller, such as ada@example.com", "aria-label": "Caller" });
  const link = h("a.across", { hidden: true }, `This caller's ${other}`);
  function update() {
    link.hidden = !box.value.trim();
    link.href = ofCaller(other, box.value.trim());
  }
  return { box, link, update };
}

/** A caller, with each field as a link to the list of all that have it. */
export function callerLinks(pageName, caller, { withNames = false } = {}) {
  if (caller == null) return [];
  const link = (wanted, shown) => h("a", { href: ofCaller(pageName, wanted) }, shown.slice(0, 200));
  if (!isRecord(caller)) return link(/^["{]|=/.test(text(caller)) ? JSON.stringify(text(caller)) : text(caller), text(caller));
  return Object.entries(caller).slice(0, 12).map(([name, v], n) => {
    const isPlain = /^[\w.-]+$/.test(name) && typeof v !== "object";
    return [n > 0 && " · ", withNames && `${name}: `, link(isPlain ? `${name}=${v}` : JSON.stringify({ [name]: v }), text(v))];
  });
}

/** Move the keyboard up or down the rows that are links. */
export function stepThrough(element, by) {
  const rows = [...element.querySelectorAll("a.row, a.cover")];
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}
