// Notes what was on the screen at each key, and each request that could cause a write.
() => {
  window.seen = [];
  const order = (selector) =>
    [...document.querySelectorAll(selector)].find((each) => each.checkVisibility())?.innerText.match(/\b[AWC]\d+\b/)?.[0];
  let last = order(".arguments"), since = -Infinity;
  new MutationObserver(() => {
    if (order(".arguments") !== last) [last, since] = [order(".arguments"), performance.now()];
  }).observe(document.body, { subtree: true, childList: true });

  addEventListener("keydown", ({ key, ctrlKey, repeat, target }) => ["Shift", "Control"].includes(key) || seen.push({
    key, plain: !ctrlKey && !repeat, on: target.matches("button") ? target.firstChild.data ?? "" : "",
    card: order(".arguments"), row: order(".queue [aria-current]"), age: performance.now() - since,
  }), true);

  const send = fetch;
  window.fetch = (url, options) => {
    if (/(approve|resolve|resume|unfreeze)$/.test(url)) seen.push({ url });
    return send(url, options);
  };
}
