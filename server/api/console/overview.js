// The source's card, and the plots of throughput and lag.
import { Chart } from "./chart.js";
import { colourOf } from "./subscriptions.js";
import { ago, badge, byId, bytes, count, element, fill, number } from "./view.js";

function lagCaption(worst, records) {
    if (records.some((record) => record.needsBackfill)) return "waiting, and a backfill is needed";
    if (worst) return "waiting for the slowest subscription";
    if (records.some((record) => record.status === "stale")) return "waiting, and a subscription is stale";
    return records.some((record) => record.backfill) ? "waiting, and a backfill is under way" : "all caught up";
}

export class Overview {
    throughput = new Chart(byId("throughput"));
    lag = new Chart(byId("lag"));

    constructor(api) {
        this.api = api;
        this.throughput.headline("–", "events/s");
    }

    // Reads the status. Each reading counts the events since the one before.
    async read() {
        const previous = this.previous;
        let status;
        try {
            status = await this.api.read("status", { since: previous?.cursor });
        } catch (error) {
            if (!previous || !error.lostCursor) throw error;
            this.previous = null;
            return this.read();
        }
        const [source] = status.sources;
        this.previous = { cursor: source.latestCursor, time: performance.now() };
        // A count that stopped early did not reach the newest event, so its time is not known.
        if (source.moreEvents) this.lastEventAt = null;
        else if (source.lastEventAt) this.lastEventAt = source.lastEventAt;
        if (previous) this.showThroughput(source, this.previous.time - previous.time);
        this.showSource(status, source);
        return status;
    }

    showSource(status, source) {
        const facts = {
            Engine: source.engine,
            "Last event": this.lastEventAt ? ago(this.lastEventAt) : "–",
            "To capture": bytes(source.lagBytes),
            Collections: status.collections.join(", ") || "none",
        };
        const terms = Object.entries(facts).flatMap(([name, fact]) => [element("dt", "", name), element("dd", "", fact)]);
        const cause = source.error ?? (source.state === "faulted" && "Run moontail status on the host for the cause.");
        fill(
            byId("sources"),
            element("p", "figure", element("strong", "", source.id), badge(source.state)),
            element("dl", "", ...terms),
            cause && element("small", "bad", cause),
        );
    }

    showThroughput(source, elapsedMs) {
        const rate = (1000 * source.events) / elapsedMs;
        this.throughput.headline(number(rate) + (source.moreEvents ? "+" : ""), "events/s");
        this.throughput.add(new Map([[source.id, rate]]), "events/s");
    }

    // With no subscription to show, the lag is that of capture.
    showLag([source], records) {
        if (!records?.length) {
            this.lag.headline(bytes(source.lagBytes), "to capture");
            this.lag.add(new Map([[source.id, source.lagBytes]]), "B");
            return;
        }
        const worst = Math.max(...records.map((record) => record.lag.events));
        this.lag.headline(count(worst), lagCaption(worst, records));
        this.lag.add(new Map(records.map((record) => [record.id, record.lag.events])), "events", colourOf);
    }
}
