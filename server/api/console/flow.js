// The first page: the flow from sources, through feeds, to consumers.
import { sparkline } from "./chart.js";
import { h } from "./dom.js";
import { bytes, duration, plural, rate } from "./format.js";
import { sitesOf } from "./sites.js";
import { reloadButton } from "./source_actions.js";
import { problemsView } from "./verdict.js";
import { badge, card, empty, facts, heading, link, stateBadge, stateOf } from "./widgets.js";

const UNFOLDED = 8;
const URGENCY = ["failing", "degraded", "healthy"];

const known = (value, format) => value !== null && value !== undefined && format(value);
const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
const byUrgency = (a, b) => URGENCY.indexOf(a.health) - URGENCY.indexOf(b.health);

export const describe = ({ kind, connector, siteId }) =>
    [connector ? `${connector} ${kind}` : kind, siteId && `site ${siteId}`].filter(Boolean).join(" · ");

export const sourceFacts = (source) => ({
    Rate: known(source.rate, rate),
    "To capture": known(source.lagBytes, bytes),
    Journal: known(source.journalBytes, bytes),
});

const edge = (part, ...content) => h(`li.branch.${part.health}${part.rate > 0 ? ".flowing" : ""}`, { key: part.id }, content);

function consumerView(consumer) {
    const { id, name, lag } = consumer;
    return edge(consumer, h("a.node.consumer", { href: link("consumers", id) },
        h("span.name", h("strong.clip", { title: name }, name), h("small.clip", describe(consumer))),
        sparkline(consumer.recentRates),
        h("span.figure", known(consumer.rate, rate)),
        h("span.figure.lag", lag.events ? [plural(lag.events, "event"), h("small", `${duration(lag.behindMs)} behind`)] : h("small", "no lag")),
        h("span.state", stateBadge(consumer))));
}

export function flowPage(app) {
    const unfolded = new Set();
    let search = "";

    function fold(id, rest) {
        const toggle = () => {
            if (!unfolded.delete(id)) unfolded.add(id);
            app.render();
        };
        const troubled = rest.filter(({ health }) => health !== "healthy").length;
        const label = unfolded.has(id) ? "Show fewer" : `Show ${rest.length} more, ${troubled ? `${troubled} of them with problems` : "all healthy"}`;
        return h("li.branch", { key: "fold" }, h("button.node", { onclick: toggle, "aria-expanded": String(unfolded.has(id)) }, label));
    }

    // Of many consumers, those with problems come first.
    function consumersOf(id) {
        const matches = (consumer) => `${consumer.name} ${describe(consumer)} ${stateOf(consumer)}`.toLowerCase().includes(search);
        const all = app.model.consumers.filter((consumer) => consumer.from === id && matches(consumer)).sort(byName);
        if (all.length <= UNFOLDED + 1) return all.map(consumerView);
        const rest = all.sort(byUrgency).splice(UNFOLDED);
        return [...all.map(consumerView), fold(id, rest), ...(unfolded.has(id) ? rest.map(consumerView) : [])];
    }

    function feedView(feed) {
        const isManaged = sitesOf(app).some((site) => site.feed === feed.id);
        const node = h(`${isManaged ? "a" : "div"}.node.feed`, { href: isManaged && link("sites") },
            h("strong.clip", { title: feed.id }, feed.id),
            h("small.clip", "feed", feed.site && (feed.site === "*" ? " · all sites" : ` · site ${feed.site}`)),
            h("span", stateBadge(feed)));
        const flows = app.model.consumers.some((consumer) => consumer.from === feed.id && consumer.rate > 0);
        return edge({ ...feed, rate: Number(flows) }, fork(feed.id, node));
    }

    const readersOf = (id) => [...consumersOf(id), ...app.model.feeds.filter((feed) => feed.from === id).map(feedView)];

    function fork(id, node) {
        const readers = readersOf(id);
        const none = h("li.branch", h("p.node.none", search ? "No match" : app.model.verdict.health === "unknown" ? "Hidden from this key" : "No consumers yet"));
        return h("div.fork", { key: id }, node, h("ul", readers.length ? readers : none));
    }

    function flowView({ sources, feeds, consumers }) {
        const upstream = new Set([...sources, ...feeds].map(({ id }) => id));
        const detached = consumers.filter(({ from }) => !upstream.has(from));
        return [
            sources.map((source) => fork(source.id, h(`a.node.source.${source.health}`, { href: link("sources", source.id) },
                h("strong.clip", { title: source.id }, source.id),
                h("small", `${source.engine ?? source.kind} source`),
                h("span.line", stateBadge(source), source.warnings.length > 0 && badge(plural(source.warnings.length, "warning"), "degraded")),
                source.recentRates?.length > 1 && sparkline(source.recentRates),
                facts(sourceFacts(source))))),
            detached.length > 0 && h("div.fork", h("p.node.none", "Without a source"), h("ul", detached.map(consumerView))),
            !sources.length && empty("The manifest has no source."),
        ];
    }

    function oninput({ target }) {
        search = target.value.trim().toLowerCase();
        app.render();
    }

    return {
        view: ({ model }) => [
            h("div.unseen", heading("Overview")),
            problemsView(model),
            card("flow", "Flow", [
                (model.consumers.length > UNFOLDED || search) &&
                    h("input", { id: "search", type: "search", placeholder: "Find a consumer", "aria-label": "Find a consumer", oninput }),
                app.isOperator && reloadButton(app),
            ], h("div.flow", flowView(model))),
            model.others.length > 0 && card("others", "Other entries", null, h("ul.entries", model.others.map((entry) =>
                h("li", { key: entry.id }, h("span.name", h("strong.clip", { title: entry.id }, entry.id), h("small.clip", entry.kind)), stateBadge(entry))))),
        ],
    };
}
