// The JSON API. A failure is thrown as an ApiError that holds the server's own advice.

import { forPage } from "./wording.js";

export class ApiError extends Error {
  constructor(status, message) {
    super(forPage(message));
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

export async function post(path, body = {}, signal, method = "POST") {
  return parse(await (await send(path, writing(method, body, signal))).text());
}

/** Each object of a reply in JSON Lines, as it arrives. */
export async function* stream(path, body, signal) {
  const reply = await send(path, writing("POST", body, signal));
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

function writing(method, body, signal) {
  return { method, signal, body: JSON.stringify(body), headers: { "content-type": "application/json" } };
}

async function send(path, options) {
  const reply = await fetch(path, options).catch((error) => {
    throw options.signal?.aborted ? error : new ApiError(0, "Playhead is not answering. Is `playhead serve` running?");
  });
  if (reply.ok) return reply;
  const said = await reply.json().catch(() => null);
  throw new ApiError(reply.status, said?.error?.message ?? `Playhead answered ${reply.status}.`);
}
