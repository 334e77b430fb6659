// The live tail: long polls of /events, newest on top. It moves no subscription's checkpoint.
import { sleep, untilVisible } from "./api.js";
import { badge, byId, clock, element, fill, fillOptions } from "./view.js";

const KEPT = 200;
const PREVIEW_LENGTH = 200;
const WAIT_S = 20;
const PACE_MS = 250;
const RETRY_MS = 1000;

// A double would round a 64-bit integer, so numbers stay as they were written.
const keepDigits = (_, value, context) => (typeof value === "number" ? JSON.rawJSON(context.source) : value);

function preview({ data, changedFields }) {
    if (!data) return changedFields?.join(", ");
    const names = changedFields?.length ? changedFields : Object.keys(data);
    const pairs = names.map((name) => (Object.hasOwn(data, name) ? `${name}: ${JSON.stringify(data[name])}` : name));
    return pairs.join(", ").slice(0, PREVIEW_LENGTH);
}

function item(event, site) {
    const summary = element(
        "summary",
        "line",
        clock(event.occurredAt),
        badge(event.type.replace(/^items\./, "")),
        site === "*" && element("span", "muted", event.siteId),
        element("span", "", element("strong", "", event.collection), " ", event.itemId),
        element("code", "rest", preview(event)),
    );
    const details = element("details", "", summary);
    const open = () => details.append(element("pre", "", JSON.stringify(event, null, 2)));
    details.addEventListener("toggle", open, { once: true });
    return element("li", "", details);
}

export class Tail {
    list = byId("tail");
    collection = byId("tail-collection");
    held = false;

    constructor(api, site) {
        Object.assign(this, { api, site });
        this.collection.onchange = () => {
            this.hold(false);
            this.list.replaceChildren();
            this.cursor = null;
        };
        byId("tail-hold").onclick = () => this.hold(!this.held);
        // An event that is being read must not scroll away.
        this.list.addEventListener("toggle", ({ target }) => target.open && this.hold(true), true);
    }

    // Called with each new status, since a reload of the host may change the key.
    configure({ collections, capabilities }) {
        this.allowed = capabilities.some((name) => name === "admin" || name.startsWith("cdc:subscribe"));
        if (!this.allowed) fill(byId("no-events"), "This key may not read events: that needs cdc:subscribe.");
        this.collection.hidden = byId("tail-hold").hidden = !this.allowed;
        fillOptions(this.collection, [["", "All collections"], ...collections.map((name) => [name, name])]);
    }

    hold(held) {
        this.held = held;
        this.poll?.abort();
        fill(byId("tail-hold"), held ? "Follow" : "Hold");
        byId("tail-hold").classList.toggle("primary", held);
    }

    add(items) {
        this.list.prepend(...items.reverse());
        while (this.list.children.length > KEPT) this.list.lastChild.remove();
    }

    note(text) {
        this.add([element("li", "warn", text)]);
    }

    // Returns the cursor to read after: the oldest if the whole feed fits the list, else the newest.
    async startingCursor() {
        const [source] = (await this.api.read("status")).sources;
        return source.events <= KEPT && !source.moreEvents ? source.earliestCursor : source.latestCursor;
    }

    async readPage(signal) {
        const cursor = this.cursor ?? (await this.startingCursor());
        signal.throwIfAborted();
        this.cursor = cursor;
        fill(byId("no-events"), "Waiting for the next change…");
        const query = { cursor, collections: this.collection.value, limit: KEPT, wait: WAIT_S };
        const { data, meta } = await this.api.request("GET", "events", { query, reviver: keepDigits, signal });
        const newest = meta.hasMore && (await this.api.read("status", { since: meta.nextCursor })).sources[0];
        signal.throwIfAborted();
        this.add(data.map((event) => item(event, this.site)));
        const overrun = newest && (newest.events > KEPT || newest.moreEvents);
        if (overrun) this.note("Too many events to show: skipped ahead to the newest.");
        this.cursor = overrun ? newest.latestCursor : meta.nextCursor;
    }

    async recover(error) {
        if (error.lostCursor && this.cursor) {
            if (error.earliestCursor) this.note("Events are missing here: they expired, or the source had a gap.");
            this.cursor = error.earliestCursor;
        }
        fill(byId("no-events"), error.message);
        await sleep(RETRY_MS);
    }

    async run() {
        for (;;) {
            await untilVisible();
            const { signal } = (this.poll = new AbortController());
            if (this.allowed && !this.held)
                await this.readPage(signal).catch((error) => signal.aborted || this.recover(error));
            await sleep(PACE_MS);
        }
    }
}
