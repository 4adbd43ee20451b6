// The JSON API. A failure is thrown as an ApiError that holds the server's own advice.

// Storage belongs to one origin, port included. A cookie would go to every server on this host.
export const TOKEN_KEY = "playhead-token";
const NO_ANSWER = "Playhead is not answering. Check that “playhead serve” is running, and try again.";
const PROXY_FAULTS = [502, 504];

const connection = new EventTarget();
let connected = true;
let signInAgain = null;

export const isConnected = () => connected;
export const onDisconnect = (action, signal) => connection.addEventListener("down", action, { signal });
export const onReconnect = (action, signal) => connection.addEventListener("up", action, { signal });

/** Whether this person may change things and spend. A control that does has the class `writes`, which hides it if not. */
export const mayWrite = () => document.documentElement.dataset.role !== "read";

/** After a 401, `wait(path, options)` says whether someone has signed in, so that the request is made again. */
export function onSignedOut(wait) {
  signInAgain = wait;
}

/** Ends after this long, or as soon as `signal` fires. */
export function pause(ms, signal) {
  return new Promise((resolve) => {
    const end = () => (clearTimeout(timer), signal?.removeEventListener("abort", end), resolve());
    const timer = setTimeout(end, signal?.aborted ? 0 : ms);
    signal?.addEventListener("abort", end);
  });
}

export function keepToken(token) {
  if (token) localStorage.setItem(TOKEN_KEY, token);
  else localStorage.removeItem(TOKEN_KEY);
}

/** `fetch`, with the token that this browser signed in with. The server then words its advice for a page. */
export async function request(path, options = {}) {
  for (;;) {
    const token = localStorage.getItem(TOKEN_KEY);
    const headers = { "x-playhead-client": "page", ...(token && { "x-playhead-token": token }), ...options.headers };
    const reply = await fetch(path, { ...options, headers }).catch(lost(options.signal));
    if (reply.status !== 401 || !signInAgain) return reply;
    setConnected(true);
    // A request that was refused has done nothing, so it is safe to repeat.
    if (token === localStorage.getItem(TOKEN_KEY) && !(await signInAgain(path, options))) return reply;
  }
}

/** Who holds a token: `{required, name, role}`. With none given, it is the one that this browser signed in with. */
export async function holderOf(token) {
  return (await send("/api/session", { headers: token ? { "x-playhead-token": token } : {} })).json();
}

/** A reply as a file. Links and images cannot carry the token, so their bytes are fetched. */
export async function getFile(path) {
  const reply = await send(path, {});
  const name = reply.headers.get("content-disposition")?.match(/filename="?([^";]+)/)?.[1];
  return { name: name ?? path.split("/").pop(), blob: await reply.blob().catch(lost()) };
}

export class ApiError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(status, message, code) {
    super(message);
    Object.assign(this, { status, code });
  }
}

/** A path with a query, leaving out empty values. */
export function url(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export async function get(path, query, signal) {
  return parse(await (await send(url(path, query), { signal })).text().catch(lost(signal)));
}

export async function post(path, body = {}, signal) {
  return parse(await (await send(path, writing(body, signal))).text().catch(lost(signal)));
}

/** Each object of a reply in JSON Lines, as it arrives. With no body, the request is a GET. */
export async function* stream(path, body, signal) {
  const reply = await send(path, body === undefined ? { signal } : writing(body, signal));
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read().catch(lost(signal))).done; ) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    yield* lines.filter(Boolean).map(parse);
  }
}

/** A number that JavaScript would round keeps its digits, which `JSON.stringify` writes back. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const isRounded = (value, source) => !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return JSON.parse(text, (_, value, context) => (isRounded(value, context?.source) ? JSON.rawJSON(context.source) : value));
}

function writing(body, signal) {
  return { method: "POST", signal, body: JSON.stringify(body), headers: { "content-type": "application/json" } };
}

async function send(path, options) {
  const reply = await request(path, options);
  const { code, message } = (!reply.ok && (await reply.json().catch(() => null))?.error) || {};
  if (code === "site_unavailable" || (!code && PROXY_FAULTS.includes(reply.status))) lost()();
  setConnected(true);
  if (reply.ok) return reply;
  throw new ApiError(reply.status, explain(reply.status, code) ?? message ?? `Playhead failed at this, with status ${reply.status}. The output of “playhead serve” says why.`, code);
}

/** The gateway words these two for programs. */
function explain(status, code) {
  if (status === 401) return "You are signed out, so nothing was done. Sign in, and try again.";
  if (code === "playhead_role_too_low") return "Your token may only read. To change things or to spend, sign in with an admin's token.";
}

const lost = (signal) => (error) => {
  if (signal?.aborted) throw error;
  setConnected(false);
  throw new ApiError(0, NO_ANSWER, "no_answer");
};

function setConnected(now) {
  if (now === connected) return;
  connected = now;
  connection.dispatchEvent(new Event(now ? "up" : "down"));
}
