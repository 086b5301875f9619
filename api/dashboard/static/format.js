// Numbers, amounts and times for people to read.

const IN_BYTES = /^((.*[./_-])?(memory|disk|storage|bytes)|hugepages-.*)$/;
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const FIRST = ["gpu", "cpu", "memory", "disk"];
const TITLES = new Map([["gpu", "GPU"], ["cpu", "CPU"], ["memory", "Memory"], ["disk", "Disk"]]);
const SPANS = [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]];

const fine = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const coarse = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const clock = new Intl.DateTimeFormat("en", { timeStyle: "long", hourCycle: "h23" });
const day = new Intl.DateTimeFormat("en", { dateStyle: "medium" });
const minute = new Intl.DateTimeFormat("en", { timeStyle: "short", hourCycle: "h23" });
const weekday = new Intl.DateTimeFormat("en", { weekday: "short" });

export const number = (value) => fine.format(value);
export const hours = (value) => (Math.abs(value) < 1 ? fine : coarse).format(value);
/** Never none or all unless it is. */
export const percent = (share) => `${coarse.format(share > 0 && share < 1 ? Math.min(Math.max(share * 100, 0.1), 99.9) : share * 100)}%`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);
export const words = (name) => name.replaceAll("_", " ");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const title = (resource) => TITLES.get(resource) ?? resource;

/** A resource may be named `constructor`, so what an object inherits must not count. */
export const of = (amounts, resource) => (Object.hasOwn(amounts, resource) ? amounts[resource] : 0);

export function amount(resource, value) {
  if (!IN_BYTES.test(resource) || !value) return number(value);
  const power = Math.max(0, Math.floor(Math.log2(Math.abs(value)) / 10));
  return `${coarse.format(value / 1024 ** power)} ${BYTE_UNITS[power]}`;
}

/** The names in these maps, the usual ones first. */
export function resourcesIn(...maps) {
  const names = new Set(maps.flatMap((map) => Object.keys(map).filter((name) => map[name])));
  return [...FIRST.filter((name) => names.delete(name)), ...[...names].sort()];
}

export function amounts(map) {
  const unit = (name) => (name === "memory" ? "" : ` ${title(name)}`);
  return resourcesIn(map).map((name) => amount(name, map[name]) + unit(name)).join(" · ") || "–";
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const first = SPANS.findIndex(([, size]) => whole >= size);
  if (first < 0) return "0s";
  const [[unit, size], [nextUnit, nextSize] = []] = SPANS.slice(first);
  const rest = nextSize && Math.floor((whole % size) / nextSize);
  return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${nextUnit}` : ""}`;
}

export const between = (from, to) => (new Date(to) - new Date(from)) / 1000;

/** In the reader's own zone, which it names, with the date unless it is today. */
export function when(time) {
  if (!time) return "–";
  const instant = new Date(time);
  if (Number.isNaN(instant.getTime())) return "an unknown time";
  const today = day.format(instant) === day.format(new Date());
  return today ? clock.format(instant) : dated(instant);
}

/** To the minute, for a time that is only forecast. */
export const roughly = (time) => `${date(time) === date(Date.now()) ? "" : `${date(time)} `}${hourOf(time)}`;

export const hourOf = (time, withDay = false) => `${withDay ? `${weekday.format(new Date(time))} ` : ""}${minute.format(new Date(time))}`;

export const date = (time, timeZone) => new Date(time).toLocaleDateString("en", { dateStyle: "medium", timeZone });

/** As the fields for dates and times take it. */
export function localTime(time) {
  const instant = new Date(time);
  return instant > 0 ? new Date(instant - instant.getTimezoneOffset() * 60_000).toISOString().slice(0, 19) : "";
}

export const dated = (time) => `${day.format(new Date(time))} ${clock.format(new Date(time))}`;

export const zone = (time) => clock.formatToParts(Date.parse(time) || 0).find((part) => part.type === "timeZoneName").value;
