// The newest delivery attempts of all subscriptions, in one list.
import { subscriptionPath } from "./api.js";
import { badge, byId, clock, duration, element, eventCount, fill, fillOptions } from "./view.js";

const SHOWN = 50;

// By subscription id: {name, attempts, mark, settled}.
let histories = new Map();

function item({ name, attempt }) {
    const facts = [
        eventCount(attempt.eventCount),
        attempt.attempt > 1 && `try ${attempt.attempt}`,
        attempt.httpStatus,
        duration(attempt.durationMs),
    ];
    const line = element(
        "div",
        "line",
        clock(attempt.createdAt),
        badge(attempt.status),
        element("span", "", name),
        element("span", "rest", facts.filter(Boolean).join(" · ")),
    );
    return element("li", "", line, attempt.errorMessage && element("small", "bad", attempt.errorMessage));
}

function show() {
    const chosen = byId("deliveries-of").value;
    const shown = [...histories]
        .filter(([id]) => !chosen || id === chosen)
        .flatMap(([, { name, attempts }]) => attempts.map((attempt) => ({ name, attempt })))
        .filter(({ attempt }) => !byId("failures-only").checked || attempt.status === "failed")
        .sort((a, b) => Date.parse(b.attempt.createdAt) - Date.parse(a.attempt.createdAt));
    fill(byId("deliveries"), ...shown.slice(0, SHOWN).map(item));
}

// Attempts are read when the record has moved, and once more, because they may be stored after it.
async function readHistory(api, record) {
    const known = histories.get(record.id);
    const mark = [record.name, record.status, record.lastDeliveredAt, record.failedAttempts].join();
    const settled = known?.mark === mark;
    if (settled && known.settled) return known;
    const attempts = await api.read(subscriptionPath(record, "/deliveries"), { limit: SHOWN }).catch((error) => {
        if (error.status !== 404) throw error;
        return [];
    });
    return { name: record.name, attempts, mark, settled };
}

// `records` is null for a key that may not manage.
export async function refreshDeliveries(api, records) {
    byId("deliveries-card").hidden = !records;
    const read = async (record) => [record.id, await readHistory(api, record)];
    histories = new Map(await Promise.all((records ?? []).map(read)));
    fillOptions(byId("deliveries-of"), [["", "All"], ...[...histories].map(([id, { name }]) => [id, name])]);
    show();
}

byId("deliveries-of").onchange = byId("failures-only").onchange = show;
