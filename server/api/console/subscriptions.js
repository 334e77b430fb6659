// The table of subscriptions, and its buttons. A row lasts as long as its subscription, so that a
// refresh never takes a button from under the pointer or the keyboard.
import { subscriptionPath } from "./api.js";
import { askReplay } from "./replay.js";
import { ago, badge, byId, duration, element, eventCount, fill, number } from "./view.js";

const COLOURS = 6;
const OUTCOME_MS = 8000;

const rows = new Map();
let rowsMade = 0;
let outcomeTimer;

export const colourOf = (id) => rows.get(id).colour;

function report(tone, text) {
    fill(byId("outcome"), element("span", tone, text));
    clearTimeout(outcomeTimer);
    if (tone === "good") outcomeTimer = setTimeout(() => fill(byId("outcome")), OUTCOME_MS);
}

function stateOf({ status, failedAttempts, backfill, needsBackfill }) {
    if (status !== "active") return status;
    if (failedAttempts) return "retrying";
    if (needsBackfill) return "needs backfill";
    return backfill ? "backfilling" : status;
}

const progressOf = ({ collection, state, rows }) => `${collection}: ${rows ? `${number(rows)} rows` : state}`;

class Row {
    colour = `series-${rowsMade++ % COLOURS}`;
    name = element("td", "");
    cells = {};

    constructor(api, changed) {
        Object.assign(this, { api, changed });
        for (const label of ["State", "Receives", "Lag", "Delivered"]) {
            this.cells[label] = element("td", "");
            this.cells[label].dataset.label = label;
        }
        this.toggle = this.button("Pause", async () => {
            const pausing = this.record.status === "active";
            await this.send("PATCH", "", { status: pausing ? "paused" : "active" });
            return pausing ? "Paused" : "Resumed";
        });
        this.dispatch = this.button("Dispatch", () => this.send("POST", "/dispatch").then(() => "Dispatched"));
        const replay = this.button("Replay…", async () => (await askReplay(api, this.record)) && "Replaying");
        this.backfill = this.button("Backfill", async () => {
            const names = (this.record.needsBackfill ?? []).map((need) => need.collection);
            const collections = names.includes(null) || this.record.status === "stale" ? [] : names;
            const question = `Send ${this.record.name} a truncate and all rows of ${collections.join(", ") || "everything"}?`;
            return confirm(question) && this.send("POST", "/backfill", { collections }).then(() => "Backfilling");
        });
        const actions = element("td", "", element("div", "actions", this.toggle, this.dispatch, replay, this.backfill));
        this.node = element("tr", "", this.name, ...Object.values(this.cells), actions);
    }

    send(method, rest, body) {
        return this.api.request(method, subscriptionPath(this.record, rest), { body });
    }

    // `act` gives the word for what it did, if it did anything.
    button(label, act) {
        const node = element("button", "", label);
        node.onclick = async () => {
            try {
                const done = await act();
                if (done) report("good", `${done} ${this.record.name}`);
            } catch (error) {
                report("bad", `${this.record.name}: ${error.message}`);
            }
            this.changed();
        };
        return node;
    }

    show(record, site) {
        this.record = record;
        const { status, lag, failedAttempts } = record;
        const note = (text) => text && element("small", "muted", text);
        const about = [record.kind, record.payloadMode, record.siteId !== site && record.siteId];
        fill(
            this.name,
            element("span", `swatch ${this.colour}`),
            element("strong", "", record.name),
            note(about.filter(Boolean).join(" · ")),
            record.lastError && element("small", "bad", record.lastError),
            ...(record.needsBackfill ?? []).map(({ collection, reason }) =>
                element("small", "bad", `${collection ?? "A collection"} needs a backfill: ${reason}`),
            ),
            note(record.backfill?.collections.map(progressOf).join(", ")),
        );
        fill(this.cells.State, badge(stateOf(record)), note(failedAttempts && `${failedAttempts} failed`));
        fill(this.cells.Receives, record.collections.join(", ") || "everything", note(record.operations.join(", ")));
        fill(this.cells.Lag, lag.events ? eventCount(lag.events) : "none", note(lag.events && duration(lag.behindMs)));
        fill(this.cells.Delivered, ago(record.lastDeliveredAt));

        fill(this.toggle, status === "active" ? "Pause" : "Resume");
        this.toggle.disabled = status === "dead" || status === "stale";
        this.toggle.title = this.toggle.disabled ? `Only a replay or a backfill revives a ${status} subscription` : "";
        this.backfill.hidden = !record.needsBackfill && status !== "stale";
        this.dispatch.disabled = status !== "active" || record.kind === "pull";
        this.dispatch.title = record.kind === "pull" ? "Its consumer fetches for itself" : "Try to deliver now";
    }
}

// `records` is null for a key that may not manage. `changed` is called after each action.
export function showSubscriptions(api, site, records, changed) {
    const ids = new Set(records?.map((record) => record.id));
    for (const [id, row] of rows) {
        if (ids.has(id)) continue;
        row.node.remove();
        rows.delete(id);
    }
    for (const record of records ?? []) {
        if (!rows.has(record.id)) {
            rows.set(record.id, new Row(api, changed));
            byId("subscriptions").tBodies[0].append(rows.get(record.id).node);
        }
        rows.get(record.id).show(record, site);
    }
    const none = records
        ? "No subscriptions yet. POST /api/v1/cdc/subscriptions creates one."
        : "This key may not see subscriptions: that needs cdc:manage.";
    fill(byId("no-subscriptions"), !rows.size && none);
}
