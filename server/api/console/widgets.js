// The pieces that pages are made of.
import { h } from "./dom.js";
import { clock, sentence } from "./format.js";

export const link = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

export const badge = (word, tone = "muted") => h(`span.badge.${tone}`, word);
export const empty = (text) => h("p.empty", text);
export const time = (at) => h("time", { datetime: at, title: at }, clock(at));

export function stateOf({ state, blockedBy, failures, needsBackfill, backfill, deadLetters, health }) {
    if (state === "running" && health !== "healthy") return health === "failing" ? "failing" : "waiting";
    if (state !== "active") return state;
    if (blockedBy) return "blocked";
    if (failures) return "retrying";
    if (needsBackfill.length) return "needs backfill";
    if (health === "failing") return "failing";
    if (deadLetters) return "dead letters";
    if (backfill) return "backfilling";
    return health === "degraded" ? "behind" : state;
}

export const stateBadge = (part) => part.state && badge(stateOf(part), part.health);

export const heading = (title, ...rest) => h("div.title", h("h2", { tabindex: -1 }, title), rest);

export const card = (id, title, tools, ...body) =>
    h("section.card", { id, key: id }, h("div.heading", h("h3", title), h("div.tools", tools)), body);

// A button that does not apply keeps its place, and so the focus.
export const button = (label, onclick, { style = "plain", isOff, about } = {}) =>
    h(`button.${style}`, {
        key: label,
        type: "button",
        "aria-label": about && `${label.replace("…", "")} ${about}`,
        "aria-disabled": Boolean(isOff),
        onclick: isOff ? null : onclick,
    }, label);

export const options = (choices, chosen) =>
    choices.map(([value, label]) => h("option", { key: value, value, selected: value === chosen }, label));

// `choices` are [value, label]. One that is chosen stays, even when it has ceased to exist.
export function filter(id, label, choices, chosen, choose) {
    const all = choices.some(([value]) => value === chosen[0]) ? choices : [...choices, [chosen[0], `${chosen[1]} (removed)`]];
    const onchange = ({ target }) => choose(all.find(([value]) => value === target.value));
    return h("select", { id, key: id, "aria-label": label, onchange }, options(all, chosen[0]));
}

export const facts = (values) =>
    h("dl.facts", Object.entries(values).map(([name, value]) => (value || value === 0) && h("div", { key: name }, h("dt", name), h("dd", value))));

export const table = (columns, rows) =>
    h("table", h("thead", h("tr", columns.map((name) => h("th", name)))), h("tbody", rows.map(([key, ...cells]) =>
        h("tr", { key }, cells.map((cell, index) => h("td", { "data-label": columns[index] }, cell))))));

// A line that opens to show a value as JSON.
export const expandable = (line, value) => h("details", h("summary.line", line), h("pre", JSON.stringify(value, null, 2)));

// A warning is left out if it repeats a problem or the blocking event.
export function notices({ problems, warnings, blockedBy }) {
    const isNew = (text) => !problems.some(({ message }) => text.startsWith(message)) && !(blockedBy && text.includes(blockedBy.event));
    return [
        problems.map(({ severity, message }) => h(`p.notice.${severity}`, message)),
        warnings.filter(isNew).map((text) => h("p.notice.degraded", text)),
    ];
}

// Holds what `read` last gave, or why it failed. Of readings that overlap, the one that began last counts.
export class Reading {
    constructor(read) {
        this.read = read;
    }

    async load() {
        const turn = (this.turn = {});
        const outcome = await this.read().then((value) => ({ value, error: null }), (error) => ({ error }));
        if (turn === this.turn) Object.assign(this, outcome);
    }

    // The verdict already tells of an outage, so what was read before it stays.
    view(show) {
        if (this.error && !this.error.isOutage) return empty(sentence(this.error.message));
        return this.value ? show(this.value) : empty("Loading…");
    }
}
