// The live tail, newest on top: a site's events, or for an operator also a source's changes.
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { reads } from "./model.js";
import { badge, empty, expandable, filter, heading, time } from "./widgets.js";

const KEPT = 200;
const PREVIEW_LENGTH = 200;
const ALL = ["", "All collections"];
const TONES = { insert: "healthy", create: "healthy", update: "degraded", delete: "failing", truncate: "failing" };

function preview(row, changed) {
    const names = changed?.length ? changed : Object.keys(row ?? {});
    const pairs = names.map((name) => (row && Object.hasOwn(row, name) ? `${name}: ${JSON.stringify(row[name])}` : name));
    return h("code.rest.clip", pairs.join(", ").slice(0, PREVIEW_LENGTH));
}

const changeLine = ({ commit_time: at, op, relation, before, after }) =>
    [at && time(at), badge(op, TONES[op]), h("strong.clip", relation), preview(after ?? before)];

function eventLine({ occurredAt, type, siteId, collection, itemId, data, changedFields }, site) {
    const word = type.replace(/^items\./, "");
    return [time(occurredAt), badge(word, TONES[word]), site.id === "*" && h("span.muted", siteId),
        h("span.clip", h("strong", collection), " ", itemId), preview(data, changedFields)];
}

export function streamsOf({ api, model, session }) {
    if (session.role === "read_only") return [];
    const sources = model.sources.filter((source) => source.api)
        .map((source) => ({ choice: [source.id, source.id], api: source.api, path: "/changes", line: changeLine }));
    return sources.concat((model.streams ?? session.sites).filter(reads).map((site) => ({
        choice: [`${site.feed} ${site.id}`, `${site.feed}, site ${site.id}`],
        api: api.ofSite(site),
        path: "/cdc/events",
        query: { newest: true },
        collections: site.collections,
        line: (event) => eventLine(event, site),
    })));
}

export function tailPage(app) {
    const find = () => streamsOf(app).find(({ choice }) => choice[0] === chosen[0]);
    let chosen = streamsOf(app)[0]?.choice;
    let collection = ALL;
    let tail = { items: [] };

    function choose(stream, only) {
        [chosen, collection, tail] = [stream, only, { items: [] }];
        app.refresh();
    }

    function hold(isHeld) {
        tail.isHeld = isHeld;
        app.refresh();
    }

    async function load() {
        const [mine, stream] = [tail, chosen && find()];
        if (!stream || mine.isHeld) return;
        try {
            const query = { ...stream.query, limit: KEPT, cursor: mine.cursor, collections: collection[0] };
            const { data, meta } = await stream.api.request("GET", stream.path, { query, hasRows: true });
            if (mine.isHeld) return;
            const added = data.map((each) => h("li", { key: each.cursor }, expandable(stream.line(each), each))).reverse();
            mine.items = [...added, ...(meta.skipped && added.length ? [] : mine.items)].slice(0, KEPT);
            mine.hasSkipped = added.length ? meta.skipped && Boolean(mine.cursor) : mine.hasSkipped;
            Object.assign(mine, { cursor: meta.nextCursor, error: null });
        } catch (error) {
            if (error.lostCursor && mine.cursor) Object.assign(mine, { cursor: null, items: [] });
            mine.error = !error.isOutage && error;
        }
    }

    // An event that is being read must not scroll away.
    const onclick = ({ target }) => target.closest("summary") && hold(true);

    function view() {
        if (!chosen) return [heading("Live tail"), empty("There are no events that this key may read.")];
        const collections = find()?.collections;
        return [
            heading("Live tail", h("small", tail.hasSkipped ? `Skipped ahead to the newest ${KEPT}` : `The newest ${KEPT}`), h("div.tools",
                filter("tail-of", "Stream", streamsOf(app).map(({ choice }) => choice), chosen, (choice) => choose(choice, ALL)),
                collections && filter("tail-collection", "Collection", [ALL, ...collections.map((name) => [name, name])], collection, (choice) => choose(chosen, choice)),
                h(`button.${tail.isHeld ? "primary" : "plain"}`, { onclick: () => hold(!tail.isHeld) }, tail.isHeld ? "Follow" : "Hold"))),
            tail.error && h("p.notice.failing", sentence(tail.error.message)),
            h("section.card", { id: "tail" }, tail.items.length ? h("ul.rows", { onclick }, tail.items) : empty(tail.cursor ? "Waiting for the next change…" : "Loading…")),
        ];
    }

    return { load, view };
}
