// Figures and times as text.

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const rate = (perSecond) => `${number(perSecond)}/s`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1).replace(/[^.?!]$/, "$&.");

function scaled(value, units) {
    const [size, unit] = units.findLast(([least]) => value >= least) ?? units[0];
    return `${number(value / size)} ${unit}`;
}

export const bytes = (size) => scaled(size, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
export const duration = (ms) => scaled(ms, [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);

export function ago(time) {
    if (!time) return "never";
    const ms = Date.now() - Date.parse(time);
    return ms < 2000 ? "just now" : `${duration(ms - (ms % 1000))} ago`;
}

// As 2024-02-03 10:00:00, in the browser's time zone.
export const localTime = (time) => new Date(time).toLocaleString("sv");

// The time of day, after the date if that is not today.
export function clock(time) {
    const [date, timeOfDay] = localTime(time).split(" ");
    return localTime(Date.now()).startsWith(date) ? timeOfDay : `${date} ${timeOfDay}`;
}
