// Values as people read them. Unknown is a dash, never 0.

export const UNKNOWN = "–";

const known = (format) => (value, ...rest) => (value === null || value === undefined ? UNKNOWN : format(value, ...rest));

export const count = known((number) => number.toLocaleString("en-US"));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const score = known((value) => value.toFixed(2));
export const NOT_MEASURED = "No evaluator measures quality here, so a wrong answer passes too. Add an evaluator to playhead.toml.";
/** The filter for the calls that every count of errors includes. */
export const FAILED = "not:outcome:ok not:outcome:cancelled";
export const percent = known((share) => `${(share * 100).toFixed(share > 0 && Math.abs(share) < 0.1 ? 1 : 0)}%`);
export const shortId = (id) => id.slice(0, 8);

// Money and durations are written as `playhead/text.py` writes them.
const fixed = (number, places) =>
  number.toLocaleString("en-US", { minimumFractionDigits: places, maximumFractionDigits: places, roundingMode: "halfEven" });

export const money = known((usd) => {
  const amount = Math.abs(Number(usd));
  const exponent = Number(amount.toExponential().split("e")[1]);
  return `${Number(usd) < 0 ? "−" : ""}$${fixed(amount, Math.min(Math.max(2, 2 - exponent), 100))}`;
});

/** A figure with ~ before it, if it is known and rests on estimated token counts. */
export const about = (text, isEstimated) => (isEstimated && text !== UNKNOWN ? `~${text}` : text);

/** The cost of some calls. ≥ says that it leaves out calls with no known price. */
export const totalCost = ({ cost_usd, unpriced_calls, estimated_calls }) =>
  (cost_usd !== null && unpriced_calls > 0 ? "≥" : "") + about(money(cost_usd), estimated_calls);

export const duration = known((ms) => {
  if (ms < 0) return `−${duration(-ms)}`;
  if (ms < 999.5) return `${fixed(ms, 0)}ms`;
  if (ms < 59_950) return `${fixed(ms / 1000, 1)}s`;
  const seconds = Math.floor(ms / 1000 + 0.5);
  return `${Math.floor(seconds / 60)}m${String(seconds % 60).padStart(2, "0")}s`;
});

export const size = known((bytes) => {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${(bytes / 1e3).toFixed(1)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
});

/** A change, with its sign. */
export const signed = known((value, format) => `${Number(value) < 0 ? "−" : "+"}${format(Math.abs(Number(value)))}`);

/** Local time, as briefly as is clear. */
export const time = known((moment) => {
  const [date, now] = [new Date(moment), new Date()];
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (date.toDateString() === now.toDateString()) return date.toLocaleTimeString("en-US", { ...clock, second: "2-digit" });
  const year = date.getFullYear() === now.getFullYear() ? undefined : "numeric";
  return date.toLocaleString("en-US", { year, month: "short", day: "numeric", ...clock });
});

/** The filter with this browser's time zone, if it has a day or a time that needs one and names none. */
export function withZone(filter) {
  const times = [...filter.matchAll(/(?:^|[\s:])(?:since|until|day)[:=](\S+)/gi)].map(([, value]) => value);
  const needsZone = (value) => !/^([\d.]+(ms|[smhdw]))+$|:\d\d(\.\d+)?(z|[+-][\d:]+)$/i.test(value);
  if (/(^|\s)zone:/i.test(filter) || !times.some(needsZone)) return filter;
  return `${filter.trim()} zone:${Intl.DateTimeFormat().resolvedOptions().timeZone}`;
}

/** A term of the filter language that matches exactly this value. */
export const term = (field, value) => `${field}:${/^[\w./@:+-]+$/.test(value) ? value : `"${value.replaceAll('"', '""')}"`}`;
