// The one line at the top of every page, and the list of problems behind it.
import { h } from "./dom.js";
import { clock, plural, sentence } from "./format.js";
import { badge, card, link, stateOf } from "./widgets.js";

const LISTED = 5;
const NAMED = 3;

export const MARKS = { healthy: "✓", degraded: "!", failing: "✕", unknown: "?" };

const partOf = (model, id) => [...model.consumers, ...model.sources, ...model.feeds, ...model.others].find((part) => part.id === id);

// A consumer and a source have a page to link to.
function nameView(model, id) {
    const page = ["consumers", "sources"].find((list) => model[list].some((part) => part.id === id));
    return page ? h("a.clip", { href: link(page, id) }, page === "consumers" ? partOf(model, id).name : id) : h("b.clip", id);
}

// Gives [health, headline, detail]. What was last read says nothing about a host that has since stopped answering.
export function judge({ model, outage, readAt }) {
    if (outage) {
        const since = model ? ` The figures are from ${clock(readAt)}.` : "";
        return ["failing", outage.status ? "Unavailable" : "Unreachable", sentence(outage.message) + since];
    }
    if (!model) return ["unknown", "Connecting", ""];
    const { health, problems } = model.verdict;
    if (health === "unknown") return [health, "The source is running", "This key may not see subscriptions: that needs cdc:manage."];
    if (health === "healthy") {
        const filling = model.consumers.filter((consumer) => consumer.backfill).length;
        const parts = `${plural(model.sources.length, "source")} and ${plural(model.consumers.length, "consumer")}`;
        return [health, "Healthy", `${parts}${filling ? `, with ${plural(filling, "backfill")} under way` : ""}.`];
    }
    const ids = [...new Set(problems.map(({ id }) => id))];
    const named = ids.slice(0, NAMED).map((id, index) => [index > 0 && ", ", nameView(model, id), partOf(model, id) && ` (${stateOf(partOf(model, id))})`]);
    return [health, health === "failing" ? "Failing" : "Degraded", [named, ids.length > NAMED && [" and ", h("a", { href: link() }, `${ids.length - NAMED} more`)]]];
}

function problemView(model, { id, severity, message }) {
    return h("li.problem", { key: id }, badge(severity, severity), nameView(model, id), h("span.clamp", { title: message }, message));
}

export function problemsView(model) {
    const items = model.verdict.problems.map((problem) => problemView(model, problem));
    const rest = items.splice(LISTED);
    return items.length > 0 && card("problems", "Problems", null, h("ul.rows", items),
        rest.length > 0 && h("details", h("summary.more", `${rest.length} more`), h("ul.rows", rest)));
}
