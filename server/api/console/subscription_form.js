// Creating, editing and deleting a feed's subscription.
import { ask, checkbox, done, failed, input, report, select } from "./dialog.js";
import { h } from "./dom.js";

const OPERATIONS = ["create", "update", "delete"];
const MODES = [["reference", "Only the row's key"], ["snapshot", "The whole row"]];
const STARTS = [["oldest", "The oldest retained event"], ["now", "Now"], ["snapshot", "The existing rows"]];
const DEAD_LETTER = [["", "As the feed says"], ["true", "Set it aside as a dead letter"], ["false", "Keep trying it"]];

const choices = (name, legend, all, chosen = []) => h("fieldset", { key: name }, h("legend", legend, h("small", " (all, if none is ticked)")),
    [...new Set([...all, ...chosen])].map((value) => checkbox(name, value, chosen.includes(value), value)));

const deliveryFields = (record) => h("details", { key: "delivery" }, h("summary", "Batches and failures"), h("div.stack",
    input("concurrency", "Requests at once", { type: "number", min: 1, value: record.concurrency, placeholder: "As the feed says" }),
    input("batch_size", "Most events in a request", { type: "number", min: 1, value: record.batchSize, placeholder: "As the feed says" }),
    input("batch_wait", "Wait for a batch to fill", { value: record.batchWaitMs >= 0 && `${record.batchWaitMs}ms`, placeholder: "Such as 200ms" }),
    select("dead_letter", "When an event keeps failing", DEAD_LETTER, String(record.deadLetter ?? ""))));

function settingsOf(values) {
    const orNull = (name, convert) => (values.get(name) ? convert(values.get(name)) : null);
    return {
        name: values.get("name"),
        collections: values.getAll("collections"),
        operations: values.getAll("operations"),
        payload_mode: values.get("payload_mode"),
        refresh: values.has("refresh") || values.get("start") === "snapshot",
        ...(values.has("concurrency") && {
            concurrency: orNull("concurrency", Number),
            batch_size: orNull("batch_size", Number),
            batch_wait: orNull("batch_wait", String),
            dead_letter: orNull("dead_letter", JSON.parse),
        }),
    };
}

function askSubscription(app, api, status, webhooks, record) {
    const isNew = !record.id;
    const targets = [["", "A consumer that pulls them"], ...webhooks.map(({ id, name }) => [id, `The webhook ${name}`])];
    let before;
    ask(app, {
        title: isNew ? "New subscription" : `Edit ${record.name}`,
        body: (values) => [
            input("name", "Name", { required: true, value: record.name }),
            isNew && [select("webhook", "Events go to", targets), select("start", "Start from", STARTS)],
            choices("collections", "Collections", status.collections, record.collections),
            choices("operations", "Operations", OPERATIONS, record.operations),
            select("payload_mode", "An event carries", status.payloadMode === "snapshot" ? MODES : MODES.slice(0, 1), record.payloadMode ?? status.payloadMode),
            values.get("start") !== "snapshot" && checkbox("refresh", "Backfill a collection when a migration changes its rows", record.refresh),
            (record.kind === "webhook" || values.get("webhook")) && deliveryFields(record),
        ],
        confirm: isNew ? "Create" : "Save",
        edited: (values) => (before ??= settingsOf(values)),
        async submit(values) {
            const settings = settingsOf(values);
            if (isNew) {
                const webhook = values.get("webhook") || undefined;
                const kind = webhook ? "webhook" : "pull";
                await api.send("POST", "/cdc/subscriptions", { ...settings, kind, webhook_id: webhook, start: values.get("start") });
            } else {
                // What was not edited is left out, so that another person's change of it stays.
                const edits = Object.entries(settings).filter(([name, value]) => JSON.stringify(value) !== JSON.stringify(before[name]));
                await api.under("/cdc/subscriptions", record.id).send("PATCH", "", Object.fromEntries(edits));
            }
            return done(`Saved ${settings.name}.`);
        },
    });
}

// Without `id`, it creates one.
export async function editSubscription(app, site, id) {
    const api = app.api.ofSite(site);
    try {
        const [status, webhooks, record] = await Promise.all([
            api.read("/cdc/status"),
            id ? [] : api.read("/webhooks"),
            id ? api.under("/cdc/subscriptions", id).read("") : {},
        ]);
        const own = webhooks.filter(({ siteId }) => siteId === site.id);
        if (!document.querySelector("dialog[open]")) askSubscription(app, api, status, own, record);
    } catch (error) {
        report(failed(error));
    }
}

export const askDeleteSubscription = (app, site, { id, name }, deleted) => ask(app, {
    title: `Delete ${name}?`,
    body: () => h("p", "Its checkpoint and its deliveries are deleted with it. This cannot be undone."),
    confirm: "Delete",
    isDangerous: true,
    async submit() {
        await app.api.ofSite(site).under("/cdc/subscriptions", id).send("DELETE", "");
        deleted?.();
        return done(`Deleted ${name}.`);
    },
});
