// What can be done to a consumer. A feed's routes differ from the host's in a few words.
import { ask, checkbox, done, failed, input, namesIn, report } from "./dialog.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { askReplay } from "./replay.js";
import { askDeleteSubscription, editSubscription } from "./subscription_form.js";
import { button } from "./widgets.js";

const DISPATCH_WAIT_S = 10;

const running = new Set();

// Runs an action that needs no confirmation, unless it is running already.
export async function act(app, key, action) {
    if (running.has(key)) return;
    running.add(key);
    report({ tone: "unknown", text: "Working…" });
    report(await action().catch(failed));
    running.delete(key);
    app.refresh();
}

export class Actions {
    constructor(app, consumer) {
        Object.assign(this, { app, consumer, name: consumer.name, ofHost: app.session.role !== "feed" });
    }

    post(verb, body = {}, query = {}) {
        return this.consumer.api.send("POST", `/${verb}`, body, query);
    }

    run(verb, action) {
        return act(this.app, `${verb} ${this.consumer.id}`, action);
    }

    confirm(verb, object, text, submit) {
        ask(this.app, { title: `${verb} ${object}?`, body: () => h("p", text), confirm: verb, isDangerous: true, submit });
    }

    tablesOf(values) {
        return { [this.ofHost ? "tables" : "collections"]: namesIn(values.get("tables") ?? "") };
    }

    tablesInput(names = []) {
        return input("tables", this.ofHost ? "Tables" : "Collections", { value: names.join(", "), placeholder: "All" }, "Put commas between names.");
    }

    get needed() {
        const names = this.consumer.needsBackfill.map((need) => need.table);
        return names.includes(null) ? [] : names;
    }

    setStatus(verb, status, word) {
        this.run(verb, async () => {
            await (this.ofHost ? this.post(verb) : this.consumer.api.send("PATCH", "", { status }));
            return done(`${word} ${this.name}.`);
        });
    }

    pause() {
        this.setStatus("pause", "paused", "Paused");
    }

    resume() {
        this.setStatus("resume", "active", "Resumed");
    }

    dispatch() {
        this.run("dispatch", async () => {
            const { outcome, error } = await this.post("dispatch", {}, { wait: DISPATCH_WAIT_S });
            return {
                succeeded: done(`Delivered to ${this.name}.`),
                failed: { tone: "failing", text: `The attempt failed: ${error}` },
                idle: { tone: "unknown", text: `Nothing waits for ${this.name}.` },
                pending: { tone: "degraded", text: "The attempt has not ended yet. Deliveries will show how it does." },
            }[outcome];
        });
    }

    revive() {
        this.run("revive", async () => {
            await this.post("replay", this.ofHost ? {} : { cursor: this.consumer.cursor });
            return done(`${this.name} goes on from its checkpoint.`);
        });
    }

    replay() {
        askReplay(this.app, this.consumer, () => this.backfill());
    }

    // A stale consumer may have missed changes of any table, so it takes them all.
    backfill() {
        const isStale = this.consumer.state === "stale";
        ask(this.app, {
            title: `Backfill ${this.name}`,
            body: () => [
                h("p", this.consumer.siteId ? "Each collection gets a truncate, and then its rows." : "It gets the tables' rows again, while live changes flow."),
                !isStale && this.tablesInput(this.needed),
                !isStale && this.ofHost && [
                    input("where", "Only rows where", { placeholder: "id > 1000" }, "A condition in SQL. It is optional."),
                    checkbox("discard", "Leave out the changes that wait"),
                ],
            ],
            confirm: "Start the backfill",
            submit: async (values) => {
                const [where, discard] = [values.get("where")?.trim(), values.has("discard")];
                await this.post("backfill", { ...this.tablesOf(values), where: where || undefined, discard_backlog: discard || undefined });
                return done(`Backfilling ${this.name}.`);
            },
        });
    }

    cancelBackfill() {
        this.confirm("Give up", `the backfill of ${this.name}`, "A table that is left incomplete will need another backfill.", async () => {
            await this.consumer.api.send("DELETE", "/backfill");
            return done("Canceled the backfill.");
        });
    }

    accept() {
        ask(this.app, {
            title: `Accept the copy that ${this.name} has?`,
            body: () => [h("p", "Nothing is repaired, so its copy of these may stay wrong."), this.tablesInput(this.needed)],
            confirm: "Accept as it is",
            isDangerous: true,
            submit: (values) => this.post("accept", this.tablesOf(values)).then(() => done("Accepted.")),
        });
    }

    // The host skips whatever blocks at that moment, which need no longer be the event that the dialog shows.
    skip() {
        const { id, event } = this.consumer.blockedBy;
        this.confirm("Skip", "this event", [h("code", event), " will not be delivered. The audit log keeps it."], async () => {
            if ((await this.consumer.api.read("")).blockedBy?.id !== id) throw new Error("that event no longer blocks it");
            await this.post("skip");
            return done("Skipped the event.");
        });
    }

    redrive(numbers) {
        this.run("redrive", () => this.post("redrive", { numbers }).then(() => done("The dead letters will be tried again.")));
    }

    discard(numbers) {
        const letters = plural(numbers?.length ?? this.consumer.deadLetters, "dead letter");
        this.confirm("Discard", letters, "What is discarded is never delivered. The audit log keeps it.",
            () => this.post("discard", { numbers }).then(() => done(`Discarded ${letters}.`)));
    }

    verify() {
        ask(this.app, {
            title: `Compare ${this.name} with its source`,
            body: () => [this.consumer.kind !== "projection" && this.tablesInput(), checkbox("repair", "Repair the rows that differ")],
            confirm: "Compare",
            submit: async (values) => {
                const { passed, output } = await this.post("verify", { ...this.tablesOf(values), repair: values.has("repair") });
                return passed ? done(`${this.name} equals its source.`, output) : { tone: "failing", text: `${this.name} did not pass.`, output };
            },
        });
    }

    rebuild() {
        this.confirm("Rebuild", this.name, "Every row of the projection is computed again.",
            async () => done(`Rebuilt ${this.name}.`, (await this.post("rebuild")).output));
    }

    delete() {
        this.confirm("Forget", this.name, "Its checkpoint is deleted. If its entry comes back, it starts anew.", async () => {
            await this.consumer.api.send("DELETE", "");
            this.app.leave();
            return done(`Forgot ${this.name}.`);
        });
    }

    applies(name) {
        return this.consumer.actions.includes(name);
    }

    button(name, label, style) {
        return this.applies(name) && button(label, () => this[name](), { style });
    }

    // Pause and Resume are two buttons, so that pressing one twice does not undo it.
    toolbar() {
        const { app, consumer } = this;
        const needsBackfill = consumer.state === "stale" || consumer.needsBackfill.length > 0;
        return [
            this.button("revive", "Revive", "primary"),
            (this.applies("pause") || this.applies("resume")) && [
                button("Pause", () => this.pause(), { isOff: !this.applies("pause") }),
                button("Resume", () => this.resume(), { isOff: !this.applies("resume") }),
            ],
            this.button("dispatch", "Dispatch"),
            this.button("replay", "Replay…"),
            this.button("backfill", "Backfill…", needsBackfill ? "primary" : "plain"),
            this.button("accept", "Accept…"),
            this.button("verify", "Verify…"),
            this.button("rebuild", "Rebuild…"),
            this.button("delete", "Forget…"),
            consumer.site && [
                button("Edit…", () => editSubscription(app, consumer.site, consumer.id)),
                button("Delete…", () => askDeleteSubscription(app, consumer.site, consumer, () => app.leave())),
            ],
        ];
    }
}
