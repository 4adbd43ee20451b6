// The JSON API. A failure is thrown as an ApiError that holds the server's own advice.

// Storage belongs to one origin, port included. A cookie would go to every server on this host.
const TOKEN_KEY = "playhead-token";

export function keepToken(token) {
  if (token) localStorage.setItem(TOKEN_KEY, token);
  else localStorage.removeItem(TOKEN_KEY);
}

/** `fetch`, with the token that this browser signed in with. The server then words its advice for a page. */
export function request(path, options = {}) {
  const token = localStorage.getItem(TOKEN_KEY);
  const headers = { "x-playhead-client": "page", ...(token && { "x-playhead-token": token }), ...options.headers };
  return fetch(path, { ...options, headers });
}

/** Who holds a token: `{required, name, role}`. With none given, it is the one that this browser signed in with. */
export async function holderOf(token) {
  return (await send("/api/session", { headers: token ? { "x-playhead-token": token } : {} })).json();
}

/** A reply as a file. Links and images cannot carry the token, so their bytes are fetched. */
export async function getFile(path) {
  const reply = await send(path, {});
  const name = reply.headers.get("content-disposition")?.match(/filename="?([^";]+)/)?.[1];
  return { name: name ?? path.split("/").pop(), blob: await reply.blob() };
}

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A path with a query, leaving out empty values. */
export function url(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export async function get(path, query, signal) {
  return parse(await (await send(url(path, query), { signal })).text());
}

export async function post(path, body = {}, signal) {
  return parse(await (await send(path, writing(body, signal))).text());
}

/** Each object of a reply in JSON Lines, as it arrives. With no body, the request is a GET. */
export async function* stream(path, body, signal) {
  const reply = await send(path, body === undefined ? { signal } : writing(body, signal));
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part; !(part = await reader.read()).done; ) {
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
  const reply = await request(path, options).catch((error) => {
    throw options.signal?.aborted ? error : new ApiError(0, "Playhead is not answering. Is `playhead serve` running?");
  });
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => null);
  throw new ApiError(reply.status, said?.error?.message ?? `Playhead answered ${reply.status}.`);
}
