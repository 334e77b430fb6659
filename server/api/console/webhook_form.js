// Creating, editing and deleting a webhook, and rotating its secret.
import { ask, done, input, select, textarea } from "./dialog.js";
import { h } from "./dom.js";

const OVERLAPS = [["3600", "An hour"], ["86400", "A day"], ["604800", "A week"], ["0", "Not at all"]];

function newSecret() {
    const digits = Array.from(crypto.getRandomValues(new Uint8Array(24)), (byte) => byte.toString(16).padStart(2, "0"));
    return `whsec_${digits.join("")}`;
}

const secretInput = (label) =>
    input("secret", label, { required: true, value: newSecret() }, "Copy it for the receiver now, since it is never shown again.");

function parseHeaders(text) {
    return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
        const [, name, value] = line.match(/^([^:]+):(.*)/) ?? [];
        if (!name) throw new Error(`a header is written as Name: value, and "${line}" is not`);
        return [name.trim(), value.trim()];
    }));
}

// Without `webhook`, it creates one.
export function askWebhook(app, api, webhook) {
    const headers = Object.entries(webhook?.headers ?? {}).map(([name, value]) => `${name}: ${value}`).join("\n");
    const fields = [
        input("name", "Name", { required: true, value: webhook?.name }),
        input("url", "URL", { required: true, type: "url", value: webhook?.url, placeholder: "https://example.com/hooks/changes" }),
        !webhook?.hasSecret && secretInput("Signing secret"),
        textarea("headers", "Headers", headers, "One on each line, as Name: value. They are optional."),
    ];
    ask(app, {
        title: webhook ? `Edit ${webhook.name}` : "New webhook",
        body: () => fields,
        confirm: webhook ? "Save" : "Create",
        async submit(values) {
            // Setting the URL or the headers takes more capabilities than renaming, so only what was edited is sent.
            const body = {
                name: values.get("name"),
                url: values.get("url") === webhook?.url ? undefined : values.get("url"),
                headers: values.get("headers") === headers ? undefined : parseHeaders(values.get("headers")),
                secret: values.get("secret") ?? undefined,
            };
            await (webhook ? api.under("/webhooks", webhook.id).send("PATCH", "", body) : api.send("POST", "/webhooks", body));
            return done(`Saved ${body.name}.`);
        },
    });
}

export function askRotation(app, api, webhook) {
    const fields = [secretInput("New secret"), select("overlap", "Sign with the old secret too, for", OVERLAPS, "86400")];
    ask(app, {
        title: `Rotate the secret of ${webhook.name}`,
        body: () => fields,
        confirm: "Rotate",
        async submit(values) {
            const body = { secret: values.get("secret"), overlap_seconds: Number(values.get("overlap")) };
            await api.under("/webhooks", webhook.id).send("POST", "/rotate", body);
            return done(`Rotated the secret of ${webhook.name}.`);
        },
    });
}

export const askDeleteWebhook = (app, api, webhook) => ask(app, {
    title: `Delete ${webhook.name}?`,
    body: () => h("p", "Its secret is deleted with it."),
    confirm: "Delete",
    isDangerous: true,
    submit: () => api.under("/webhooks", webhook.id).send("DELETE", "").then(() => done(`Deleted ${webhook.name}.`)),
});
