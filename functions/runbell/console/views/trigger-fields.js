// Between a trigger's fields and the texts of its form.
import { jsonOf } from "../api.js";

export const KINDS = { cron: "On a schedule", every: "At an interval", at: "Once", source: "On an event" };
const SCHEDULES = ["cron", "every", "at"];

const isObject = (value) => value?.constructor === Object;
const pretty = (value) => JSON.stringify(value, null, 2);
const TEXT = { show: String, read: (text) => text.trim() };
const PROSE = { show: String, read: (text) => text };
const NUMBER = {
  show: (value) => (typeof value === "string" ? value : String(JSON.parse(pretty(value)))),
  read: (text) => (Number.isFinite(Number(text)) ? Number(text) : text.trim()),
};
const DATA = { show: pretty, read: (text) => jsonOf(text, "Data") };
const LIST = {
  show: (value) => [value].flat().join(", "),
  read: (text) => text.split(",").map((each) => each.trim()).filter(Boolean),
  fits: (value) => [value].flat().every((each) => !/,|^\s|\s$/.test(each)),
};

// Each input's form of text, the kinds of trigger that have it, and its place if that is not its name.
const INPUTS = Object.entries({
  job: [TEXT],
  cron: [TEXT, ["cron"]],
  every: [TEXT, ["every"]],
  start: [TEXT, ["every"]],
  at: [TEXT, ["at"]],
  timezone: [TEXT, SCHEDULES],
  data: [DATA, SCHEDULES],
  source: [TEXT, ["source"]],
  types: [LIST, ["source"]],
  when: [TEXT, ["source"]],
  prompt: [PROSE],
  timeout: [TEXT],
  attempts: [NUMBER, null, ["retry", "attempts"]],
  cost_usd: [NUMBER, null, ["budget", "daily", "cost_usd"]],
  owner: [TEXT],
}).map(([name, [form, kinds, place = [name]]]) => ({ name, form, kinds, place }));

const valueAt = (fields, place) => place.reduce((within, key) => within?.[key], fields);

function without(fields, [key, ...deeper]) {
  const { [key]: within, ...rest } = fields;
  const left = deeper.length > 0 ? without(within, deeper) : {};
  return Object.keys(left).length > 0 ? { ...fields, [key]: left } : rest;
}

function put(fields, [key, ...deeper], value, label) {
  const within = fields[key];
  if (within != null && !(deeper.length > 0 && isObject(within)))
    throw new Error(`${label} is given twice: in the form, and under Other fields.`);
  return { ...fields, [key]: deeper.length > 0 ? put(within ?? {}, deeper, value, label) : value };
}

/** Whatever no input can show goes into `more`, as JSON. */
export function textsOf(written) {
  const texts = { kind: Object.keys(KINDS).find((kind) => kind in written) ?? "cron" };
  let rest = written;
  for (const { name, form, place } of INPUTS) {
    const value = valueAt(written, place);
    if (value == null || form.fits?.(value) === false) continue;
    texts[name] = form.show(value);
    rest = without(rest, place);
  }
  return { timezone: "UTC", ...texts, more: Object.keys(rest).length > 0 ? pretty(rest) : "" };
}

export function fieldsOf(texts) {
  let fields = jsonOf(texts.more, "Other fields", {});
  if (!isObject(fields)) throw new Error("Other fields must be a JSON object.");
  for (const { name, form, kinds, place } of INPUTS) {
    if (texts[name]?.trim() && (kinds?.includes(texts.kind) ?? true))
      fields = put(fields, place, form.read(texts[name]), place.join("."));
  }
  return fields;
}

/** The merge patch from one to the other. What was not touched is not in it, and so stays as it was written. */
export function patchOf(before, after) {
  const changed = Object.keys({ ...before, ...after }).filter((key) => pretty(before[key]) !== pretty(after[key]));
  const merges = (key) => key !== "data" && isObject(before[key]) && isObject(after[key]);
  return Object.fromEntries(changed.map((key) => [key, merges(key) ? patchOf(before[key], after[key]) : (after[key] ?? null)]));
}
