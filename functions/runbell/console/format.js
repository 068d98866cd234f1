// Numbers, times and JSON as people read them.
const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
];
const CLOCK = { weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit" };
// Controls, direction overrides and characters of no width, with which one text can pass for another.
const UNSEEN = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

export const number = (value) => value.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

/** Within a cent of a `cap` it is exact, since rounding could hide which side of it the amount is on. */
export function money(microusd, cap) {
  const isNear = cap != null && Math.abs(cap - microusd) < 10_000;
  const maximumFractionDigits = isNear || microusd < 100 ? 6 : microusd < 1e6 ? 4 : 2;
  return (microusd / 1e6).toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits });
}

export function duration(ms, units = 2) {
  const first = UNITS.findIndex(([, size]) => ms >= size);
  if (first < 0) return `${ms}ms`;
  const parts = UNITS.slice(first, first + units).map(([unit, size]) => {
    const whole = Math.floor(ms / size);
    ms -= whole * size;
    return whole ? whole + unit : "";
  });
  return parts.join(" ").trim();
}

export const took = ({ started_at, ended_at }) =>
  started_at && ended_at ? duration(new Date(ended_at) - new Date(started_at)) : null;

export function relative(time) {
  const gap = new Date(time) - Date.now();
  if (Math.abs(gap) < 5000) return "just now";
  return gap < 0 ? `${duration(-gap, 1)} ago` : `in ${duration(gap, gap < 3_600_000 ? 1 : 2)}`;
}

export const clock = (time, options) =>
  new Date(time).toLocaleString(undefined, { ...CLOCK, timeZoneName: "short", ...options });

const escape = (found) =>
  found
    .split("")
    .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
    .join("");
/** Less the codes by which a program colours its output. */
export const uncoloured = (text) => text.replace(/\x1b\[[\d;:]*[mK]/g, "");
export const reveal = (text) => text.replace(UNSEEN, escape);
/** A job's error, which may quote anything. */
export const legible = (text) => reveal(uncoloured(text.replaceAll("\r\n", "\n")));

/** A value on one line, for a row of a list. */
export function brief(value) {
  const plain = (each) => (typeof each === "string" ? each : JSON.stringify(each));
  const fields = value?.constructor === Object && Object.entries(value).slice(0, 10);
  const line = fields ? fields.map(([name, each]) => `${name}: ${plain(each)}`).join(" · ") : plain(value ?? "");
  return reveal(line.slice(0, 200));
}

/** The sum of some of the API's counts, in the room of a badge. */
export function orMore(tallies) {
  const sum = tallies.reduce((total, { count }) => total + count, 0);
  return sum > 99 ? "99+" : `${sum}${tallies.every(({ exact }) => exact) ? "" : "+"}`;
}

export const json = (value) => reveal(JSON.stringify(value, null, 2));
