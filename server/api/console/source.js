// A source's page.
import { History } from "./chart.js";
import { h } from "./dom.js";
import { sourceFacts } from "./flow.js";
import { bytes, number } from "./format.js";
import { sourceButtons } from "./source_actions.js";
import { empty, facts, heading, notices, stateBadge } from "./widgets.js";

export function sourcePage(app, id) {
    const find = () => app.model.sources.find((source) => source.id === id);
    const history = new History(app, () => find().api, [["To capture", "lag", bytes]]);
    return {
        load: () => find()?.api && history.reading.load(),
        view() {
            const source = find();
            if (!source) return [heading(id), empty("There is no such source.")];
            return [
                heading(id, stateBadge(source), h("div.tools", app.isOperator && source.api && sourceButtons(app, source))),
                notices(source),
                h("section.card", facts({
                    Engine: source.engine,
                    ...sourceFacts(source),
                    "Journal's limit": source.journalLimitBytes > 0 && bytes(source.journalLimitBytes),
                    "WAL held": source.walHeldBytes > 0 && bytes(source.walHeldBytes),
                    Captured: source.events > 0 && number(source.events),
                    Restarts: source.restarts,
                })),
                source.api && history.view(),
            ];
        },
    };
}
