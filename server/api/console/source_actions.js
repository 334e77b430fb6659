// The commands that act on a source, or on the whole host. Each is confirmed first.
import { ask, done, input } from "./dialog.js";
import { h } from "./dom.js";
import { button } from "./widgets.js";

const COMMANDS = [
    ["accept", "Accept columns", "The new columns of masked tables are captured as they are. Mask any that are secret first."],
    ["reset", "Reset", "Capture starts again from now. This leaves a gap, so its consumers will need a backfill."],
    ["drop", "Drop", "What moontail created in the database is removed, and changes from then on are not captured."],
];

export const sourceButtons = (app, source) => COMMANDS.map(([verb, label, effect]) => button(`${label}…`, () => ask(app, {
    title: `${label}: ${source.id}`,
    body: () => [h("p", effect), verb !== "accept" && input("id", `Type ${source.id} to confirm`, { required: true })],
    confirm: label,
    isDangerous: true,
    async submit(values) {
        if (values.has("id") && values.get("id").trim() !== source.id) throw new Error("that is not the source's id");
        return done("Done.", (await source.api.send("POST", `/${verb}`, {})).output);
    },
}), { style: verb === "reset" && source.errorCode === "GAP" ? "primary" : "plain" }));

export const reloadButton = (app) => button("Reload the manifest…", () => ask(app, {
    title: "Reload the manifest?",
    body: () => h("p", "The entries that have changed are replaced. A manifest with a mistake changes nothing."),
    confirm: "Reload",
    async submit() {
        try {
            return done("Reloaded.", (await app.api.send("POST", "/host/reload", {})).output);
        } catch (error) {
            if (error.status !== 503) throw error;
            return { tone: "degraded", text: `The reload gave no result, as when it replaces this server: ${error.message}.` };
        }
    },
}));
