// What a key sees, in one shape: {verdict, sources, feeds, consumers, others}, as GET /api/v1/host gives it.
// Each consumer also gets `api`, its own routes, and `site`, if it is a subscription that can be edited.
import { plural } from "./format.js";

const BEHIND_MS = 60000;

export const manages = (site) => site.capabilities.some((name) => name === "admin" || name === "cdc:manage");
export const reads = (site) => site.capabilities.some((name) => name === "admin" || name.startsWith("cdc:subscribe"));

const isEditable = ({ kind }) => kind === "pull" || kind === "webhook";

// A sink's subscription is named ext:NAME, and the manifest calls it NAME.
const nameOf = ({ name }) => name.replace(/^ext:/, "");

export async function readHost(api, session) {
    const host = await api.read("/host");
    for (const source of host.sources) {
        if (source.kind.startsWith("db.cdc.")) source.api = api.under("/host/sources", source.id);
    }
    for (const consumer of host.consumers) {
        consumer.name = nameOf(consumer);
        consumer.api = api.under("/host/consumers", consumer.id);
        if (session.role !== "operator") consumer.actions = [];
        else if (isEditable(consumer) && consumer.from) consumer.site = { id: consumer.siteId, feed: consumer.from };
    }
    return host;
}

function healthOf(problems) {
    if (problems.some(({ severity }) => severity === "failing")) return "failing";
    return problems.length ? "degraded" : "healthy";
}

// `findings` are [whether it applies, severity, message].
function judged(part, findings) {
    const problems = findings.filter(([applies]) => applies).map(([, severity, message]) => ({ id: part.id, severity, message }));
    return { warnings: [], ...part, problems, health: healthOf(problems) };
}

function consumerOf(record, recentRates, api, site) {
    const { status, lag, backfill, lastError, deadLetters = 0 } = record;
    const needsBackfill = (record.needsBackfill ?? []).map(({ collection, reason }) => ({ table: collection, reason }));
    const isHalted = !["active", "paused"].includes(status);
    const applies = {
        pause: status === "active",
        resume: status === "paused",
        dispatch: status === "active" && record.kind !== "pull",
        revive: status === "dead",
        replay: true,
        backfill: true,
        cancelBackfill: backfill,
        accept: needsBackfill.length,
        redrive: deadLetters,
        discard: deadLetters,
    };
    const consumer = {
        ...record,
        name: nameOf(record),
        kind: record.kind === "extension" ? "sink" : record.kind,
        state: status,
        from: site.feed,
        rate: recentRates.at(-1) ?? 0,
        recentRates,
        failures: record.failedAttempts,
        deadLetters,
        needsBackfill,
        backfill: backfill && { tables: backfill.collections.map((each) => ({ ...each, table: each.collection })) },
        actions: status === "faulted" ? [] : Object.keys(applies).filter((name) => applies[name]),
        api: api.under("/cdc/subscriptions", record.id),
        site: isEditable(record) && { id: record.siteId, feed: site.feed },
    };
    return judged(consumer, [
        [isHalted || lastError || record.failedAttempts, "failing", lastError ?? `it is ${isHalted ? status : "retrying"}`],
        ...needsBackfill.map(({ table, reason }) => [true, "failing", `${table ?? "a collection"} needs a backfill: ${reason}`]),
        [deadLetters, "degraded", `it has ${plural(deadLetters, "dead letter")}`],
        [status === "paused", "degraded", "it is paused"],
        [status === "active" && lag.behindMs > BEHIND_MS, "degraded", "its oldest event has waited over a minute"],
    ]);
}

// By feed and site, the last reading of its status. The next one counts the events since.
const readings = new Map();

async function readSite(tokenApi, site) {
    const api = tokenApi.ofSite(site);
    const key = JSON.stringify([site.feed, site.id]);
    const last = readings.get(key);
    const status = await api.read("/cdc/status", { since: last?.cursor }).catch((error) => {
        if (!error.lostCursor) throw error;
        return api.read("/cdc/status");
    });
    const [source] = status.sources;
    readings.set(key, { cursor: source.latestCursor, time: performance.now() });
    const [records, rates] = manages(site) ? await Promise.all([api.read("/cdc/subscriptions"), api.read("/cdc/rates")]) : [[], []];
    const ratesOf = ({ id }) => rates.find((each) => each.id === id)?.recentRates ?? [];
    const isFaulted = source.state === "faulted" || source.error;
    const rate = last ? (1000 * source.events) / (performance.now() - last.time) : 0;
    return {
        source: judged({ ...source, name: source.id, events: null, rate }, [
            [isFaulted, "failing", source.error ?? "it has faulted, and the host's operator can see why"],
            [!isFaulted && source.state !== "running", "degraded", `it is ${source.state}`],
        ]),
        feed: judged({ id: site.feed, name: site.feed, from: source.id, site: site.id, state: "running" }, [
            [status.withholdsChanges, "failing", "a flaw in a table keeps some changes back, and the host's operator can see which"],
        ]),
        consumers: records.map((record) => consumerOf(record, ratesOf(record), api, site)),
        stream: { ...site, collections: status.collections },
    };
}

const unique = (parts) => [...new Map(parts.map((part) => [part.id, part])).values()];

// For a feed's key. The site * covers the other sites of its feed.
export async function readSites(api, { sites }) {
    const isCovered = (site) => site.id !== "*" && sites.some(({ id, feed }) => id === "*" && feed === site.feed);
    const found = await Promise.all(sites.filter((site) => !isCovered(site)).map((site) => readSite(api, site)));
    const sources = unique(found.map(({ source }) => source));
    const consumers = unique(found.flatMap((each) => each.consumers));
    const feeds = unique(found.map(({ feed }) => feed));
    const problems = [...sources, ...feeds, ...consumers].flatMap((part) => part.problems);
    problems.sort((a, b) => (b.severity === "failing") - (a.severity === "failing"));
    const isPartial = !problems.length && !sites.every(manages);
    return {
        verdict: { health: isPartial ? "unknown" : healthOf(problems), problems },
        sources,
        feeds,
        consumers,
        others: [],
        streams: found.map(({ stream }) => stream),
    };
}
