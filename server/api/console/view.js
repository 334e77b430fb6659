// Building elements, and formatting figures. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
    const node = document.createElement(tag);
    node.className = className;
    node.append(...children.filter(Boolean));
    return node;
}

// Leaves equal content alone, so that a refresh does not take away the reader's selection.
export function fill(parent, ...children) {
    const next = parent.cloneNode();
    next.append(...children.filter(Boolean));
    if (!next.isEqualNode(parent)) parent.replaceChildren(...next.childNodes);
}

// `choices` are [value, label]. What was chosen stays so, if it is still offered.
export function fillOptions(select, choices) {
    const chosen = select.value;
    fill(select, ...choices.map(([value, label]) => new Option(label, value)));
    if (select.value !== chosen && choices.some(([value]) => value === chosen)) select.value = chosen;
}

const TONES = {
    good: ["live", "running", "active", "success", "create"],
    warn: ["reconnecting", "starting", "retrying", "backfilling", "update"],
    bad: ["faulted", "dead", "stale", "needs backfill", "failed", "delete"],
};

export function badge(word) {
    const tone = Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "muted";
    return element("span", `badge ${tone}`, word);
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

// The API stops counting here.
const COUNT_LIMIT = 100000;

export const count = (events) => number(events) + (events === COUNT_LIMIT ? "+" : "");
export const eventCount = (events) => `${count(events)} ${events === 1 ? "event" : "events"}`;

function scaled(value, units) {
    const [size, unit] = units.findLast(([least]) => value >= least) ?? units[0];
    return `${number(Math.floor(value / size))} ${unit}`;
}

export const bytes = (size) => scaled(size, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);
export const duration = (ms) => scaled(ms, [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);

export function ago(time) {
    if (!time) return "never";
    const ms = Date.now() - Date.parse(time);
    return ms < 1000 ? "just now" : `${duration(ms)} ago`;
}

// The local time of day, or the date if that is not today.
export function clock(time) {
    const date = new Date(time);
    const today = date.toDateString() === new Date().toDateString();
    const node = element("time", "", today ? date.toLocaleTimeString("en-GB") : date.toLocaleDateString("sv"));
    node.title = time;
    return node;
}
