// The newest attempts to deliver, of all consumers or of one.
import { h } from "./dom.js";
import { duration, plural } from "./format.js";
import { badge, empty, filter, heading, link, Reading, time } from "./widgets.js";

const SHOWN = 50;
const ALL = ["", "All consumers"];

function attemptView(attempt) {
    const { consumer, status, errorMessage, url, responseBody } = attempt;
    const figures = [plural(attempt.eventCount, "event"), attempt.attempt > 1 && `try ${attempt.attempt}`,
        attempt.httpStatus && `HTTP ${attempt.httpStatus}`, duration(attempt.durationMs)];
    return h("li", { key: `${consumer?.id} ${attempt.id}` },
        h("div.line", time(attempt.createdAt), badge(status, status === "failed" ? "failing" : "healthy"),
            consumer && h("a.clip", { href: link("consumers", consumer.id) }, consumer.name),
            h("span.muted", figures.filter(Boolean).join(" · ")), url && h("code.rest", `POST ${url}`)),
        errorMessage && h("p.failing", errorMessage),
        responseBody && h("pre", responseBody));
}

export const attemptsView = (attempts, none) => (attempts.length ? h("ul.rows", attempts.map(attemptView)) : empty(none));

export function deliveriesPage(app, id) {
    const choices = () => [ALL, ...app.model.consumers.map((each) => [each.id, each.siteId ? `${each.name} (${each.siteId})` : each.name])];
    let chosen = id ? choices().find(([value]) => value === id) ?? [id, id] : ALL;
    let failuresOnly = false;
    let reading;

    async function readHostLog(status) {
        const attempts = await app.api.read("/host/deliveries", { limit: SHOWN, status });
        return attempts.map((attempt) => ({ ...attempt, consumer: app.model.consumers.find((each) => each.id === attempt.consumerId) }));
    }

    // A consumer's log is read when it has moved, and once more, because an attempt may be stored after that.
    function start() {
        const [only, status, logs] = [chosen[0], failuresOnly && "failed", new Map()];
        reading = new Reading(async () => {
            if (!only && app.session.role !== "feed") return readHostLog(status);
            const attempts = [];
            for (const consumer of app.model.consumers.filter((each) => !only || each.id === only)) {
                const mark = [consumer.state, consumer.lastDeliveredAt, consumer.failures, consumer.deadLetters].join();
                let log = logs.get(consumer.id);
                if (log?.mark !== mark || !log.isSettled) {
                    const found = await consumer.api.read("/deliveries", { limit: SHOWN, status }).catch((error) => {
                        if (error.status !== 404 && error.status !== 409) throw error;
                        return [];
                    });
                    logs.set(consumer.id, (log = { mark, found, isSettled: log?.mark === mark }));
                }
                attempts.push(...log.found.map((attempt) => ({ ...attempt, consumer })));
            }
            return attempts.sort((a, b) => Date.parse(b.createdAt) - Date.parse(a.createdAt)).slice(0, SHOWN);
        });
    }

    function choose(consumer, failures) {
        [chosen, failuresOnly] = [consumer, failures];
        start();
        app.refresh();
    }

    start();
    return {
        load: () => reading.load(),
        view: () => [
            heading("Deliveries", h("div.tools",
                filter("deliveries-of", "Consumer", choices(), chosen, (choice) => choose(choice, failuresOnly)),
                h("label.choice", h("input", { id: "failures-only", type: "checkbox", onchange: ({ target }) => choose(chosen, target.checked) }), "Failures only"))),
            h("section.card", { id: "deliveries" }, reading.view((attempts) => attemptsView(attempts, failuresOnly ? "No attempt has failed." : "No attempts to show."))),
        ],
    };
}
