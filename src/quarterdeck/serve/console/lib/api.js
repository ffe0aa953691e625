// Talking to the server. URLs are relative, so the console works wherever it is mounted.

const CSRF = `quarterdeck-csrf:${location.pathname}`;

/** Fires "signed-out", "decided", and "reachable" with whether the server is. */
export const news = new EventTarget();
export const tell = (name, detail) => news.dispatchEvent(new CustomEvent(name, { detail }));

/** JSON.parse, but a number that JavaScript would round, such as a long id, keeps its digits. */
export const parse = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && JSON.rawJSON ? JSON.rawJSON(context.source) : value);

export function jsonOrText(typed) {
  try {
    return parse(typed);
  } catch {
    return typed;
  }
}

async function request(method, path, body, headers = {}) {
  let response;
  try {
    response = await fetch(path, {
      method,
      body: body && JSON.stringify(body),
      headers: { "Content-Type": "application/json", "X-CSRF-Token": localStorage.getItem(CSRF) ?? "", ...headers },
    });
  } catch {
    tell("reachable", false);
    throw new Error("The server cannot be reached.");
  }
  tell("reachable", response.status < 500);
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const data = isJson && response.status !== 204 ? parse(await response.text()) : null;
  if (response.ok) return data;
  if (response.status === 401 && path !== "sign-in") tell("signed-out");
  const error = new Error(data?.detail ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

export function get(path, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return request("GET", `api/${path}${given.size ? `?${given}` : ""}`);
}

export const post = (path, body = {}, key) => request("POST", `api/${path}`, body, key && { "Idempotency-Key": key });

export const newKey = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const runPath = (id) => `runs/${encodeURIComponent(id)}`;
export const hasSession = () => localStorage.getItem(CSRF) !== null;

export async function signIn(proof) {
  localStorage.setItem(CSRF, (await request("POST", "sign-in", proof)).csrf);
}

export async function signOut() {
  await request("DELETE", "api/session").catch((error) => {
    if (error.status !== 403) throw error; // with a stale CSRF token, signing in again is the cure
  });
  localStorage.removeItem(CSRF);
}

/** Call `look` now, then every few seconds while the tab is in view, until the page is left. */
export async function keepFresh(signal, seconds, look) {
  await look();
  let timer;
  const again = async () => {
    if (signal.aborted) return;
    if (!document.hidden) await look().catch(() => {}); // the banner tells of a lost server
    clearTimeout(timer);
    timer = setTimeout(again, seconds * 1000);
  };
  timer = setTimeout(again, seconds * 1000);
  document.addEventListener("visibilitychange", again, { signal });
}

/** Follow a run's events. A hidden tab lets go, since a browser has only six connections a host. */
export function follow(signal, runId, onEvent) {
  let source, timer, after = 0;
  const connect = () => {
    source?.close();
    clearTimeout(timer);
    if (signal.aborted || document.hidden) return;
    source = new EventSource(`api/${runPath(runId)}/events?stay=true&after=${after}`);
    source.onmessage = (message) => {
      const event = parse(message.data);
      after = event.seq || after;
      onEvent(event);
    };
    source.onerror = () => {
      source.close();
      get("me").catch(() => {}); // finds out whether the server or the session is gone
      timer = setTimeout(connect, 1500);
    };
  };
  document.addEventListener("visibilitychange", connect, { signal });
  signal.addEventListener("abort", connect);
  connect();
}
