// A consumer's page.
import { Actions } from "./actions.js";
import { History } from "./chart.js";
import { attemptsView } from "./deliveries.js";
import { h } from "./dom.js";
import { describe } from "./flow.js";
import { ago, duration, number, plural } from "./format.js";
import { schemaChanges } from "./schema_changes.js";
import { badge, button, card, empty, expandable, facts, heading, link, notices, Reading, stateBadge, table, time } from "./widgets.js";

const SHOWN = 10;
const LETTERS_SHOWN = 100;

function progressOf({ table: name, state, rows, estimatedRows, where, waiting, error }) {
    const share = state === "copied" ? 1 : state === "due" ? 0 : estimatedRows > 0 && Math.min(1, (rows ?? 0) / estimatedRows);
    return [name, [name, where && h("small", `where ${where}`)],
        [state, waiting && h("small", waiting), error && h("small.failing", error)],
        h("progress", { value: share, "aria-label": name }),
        [rows > 0 && number(rows), rows > 0 && estimatedRows > 0 && state !== "copied" && ` of about ${number(estimatedRows)}`]];
}

const backfillView = ({ backfill }, actions) => backfill &&
    card("backfill", "Backfill", [backfill.rate > 0 && h("small", `${number(backfill.rate)} rows/s`), actions.button("cancelBackfill", "Cancel the backfill…")],
        backfill.waiting && empty(backfill.waiting), table(["Table", "State", "Progress", "Rows"], backfill.tables.map(progressOf)));

function letterView(letter, actions) {
    const about = letter.description;
    return h("li", { key: letter.number },
        expandable([time(letter.failed_at), h("strong.clip", about),
            h("small", plural(letter.attempts, "attempt"), letter.waiting > 0 && `, with ${plural(letter.waiting, "change")} behind it`)], letter.event),
        h("div.line", h("span.failing.rest", letter.error),
            button("Redrive", () => actions.redrive([letter.number]), { about }),
            button("Discard…", () => actions.discard([letter.number]), { about })));
}

function auditView({ createdAt, action, actor, detail, event }) {
    const line = [time(createdAt), badge(action), h("span", actor), h("span.muted.rest", detail)];
    return h("li", { key: createdAt }, event ? expandable(line, event) : h("div.line", line));
}

export function consumerPage(app, id) {
    // A sink that has never started goes by its entry's id until it does.
    const find = () => app.model.consumers.find((consumer) => consumer.id === id || (consumer.owner === id && !consumer.site));
    const { role } = app.session;
    const history = new History(app, () => find().api, [["Lag", "lag", (events) => plural(events, "event")], ["Behind by", "behindMs", duration]]);
    const errors = new Reading(() => find().api.read("/deliveries", { status: "failed", limit: SHOWN }));
    const letters = new Reading(() => find().api.read("/dead-letters", {}, true));
    const audit = new Reading(() => find().api.read("/audit", { limit: SHOWN }, true));
    const schema = schemaChanges(() => find().api);
    const settings = new Reading(async () => {
        const api = app.api.ofSite(find().site);
        const record = await api.under("/cdc/subscriptions", find().id).read("");
        return { ...record, url: record.webhookId && (await api.under("/webhooks", record.webhookId).read("")).url };
    });
    const hasLogs = (consumer) => consumer && (role !== "feed" || consumer.state !== "faulted");

    function lettersView(consumer, actions) {
        const list = (all) => [
            h("ul.rows", all.slice(0, LETTERS_SHOWN).map((letter) => letterView(letter, actions))),
            all.length > LETTERS_SHOWN && empty(`These are the oldest ${LETTERS_SHOWN}.`),
        ];
        return consumer.deadLetters > 0 && card("dead-letters", plural(consumer.deadLetters, "dead letter"),
            [actions.button("redrive", "Redrive all"), actions.button("discard", "Discard all…")],
            role === "read_only" ? empty("A read-only key sees no events.") : letters.view(list));
    }

    const logsView = (consumer) => [
        history.view(),
        card("errors", "Errors", h("a", { href: link("deliveries", consumer.id) }, "All deliveries"),
            errors.view((attempts) => attemptsView(attempts, "No attempt has failed."))),
        role !== "feed" && [
            consumer.from && schema.view(),
            card("audit", "Audit log", null, audit.view((records) => records.length ? h("ul.rows", records.map(auditView)) : empty("Nothing has been done to it."))),
        ],
    ];

    return {
        async load() {
            const consumer = find();
            if (!hasLogs(consumer)) return;
            const readings = [history.reading, errors, consumer.site && settings,
                role !== "feed" && [audit, consumer.from && schema.reading], role !== "read_only" && consumer.deadLetters && letters];
            await Promise.all(readings.flat().filter(Boolean).map((reading) => reading.load().then(() => app.render())));
        },
        view() {
            const consumer = find();
            if (!consumer) return [heading(id), empty("There is no such consumer.")];
            const actions = new Actions(app, consumer);
            return [
                heading(consumer.name, stateBadge(consumer), h("div.tools", { id: "actions" }, actions.toolbar())),
                notices(consumer),
                consumer.blockedBy && card("blocked", "Blocked by", actions.button("skip", "Skip…"), h("pre", consumer.blockedBy.event)),
                h("section.card", facts({
                    Kind: describe(consumer),
                    Reads: consumer.from,
                    Collections: settings.value && (settings.value.collections.join(", ") || "all"),
                    "Posts to": settings.value?.url && h("code", settings.value.url),
                    Waiting: plural(consumer.lag.events, "event"),
                    "Last delivery": ago(consumer.lastDeliveredAt),
                    "Failures in a row": consumer.failures,
                    Id: h("code", consumer.id),
                    Checkpoint: consumer.cursor && h("code", consumer.cursor),
                })),
                backfillView(consumer, actions),
                lettersView(consumer, actions),
                hasLogs(consumer) && logsView(consumer),
            ];
        },
    };
}
