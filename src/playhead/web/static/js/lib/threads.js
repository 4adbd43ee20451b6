// How a thread, a session or a trace is named: in the API as `thread:ID`, and in an address as `/threads/ID`.

import { url } from "./api.js";
import { shortId } from "./format.js";

const split = (ref) => ref.match(/^(thread|session|trace):(.*)$/s)?.slice(1);

export const refOf = (by, name) => `${by}:${name}`;
export const isGroup = (ref) => Boolean(split(ref));

export function threadTitle(ref) {
  const [by, name] = split(ref);
  return { thread: `Thread ${shortId(name)}`, session: `Session ${name}`, trace: `Trace ${name}` }[by];
}

export function threadPath(ref, query) {
  const [by, name] = split(ref);
  return url(`/${by}s/${encodeURIComponent(name)}`, query);
}

/** The page of a record's thread, at that record's step. */
export const stepPath = (id, query) => threadPath(refOf("thread", id), { step: id, ...query });
