// The list of sites, and each site's page, with its subscriptions and webhooks.
import { ask, input } from "./dialog.js";
import { h } from "./dom.js";
import { clock, number } from "./format.js";
import { manages } from "./model.js";
import { askDeleteSubscription, editSubscription } from "./subscription_form.js";
import { askDeleteWebhook, askRotation, askWebhook } from "./webhook_form.js";
import { badge, button, card, empty, heading, link, Reading, stateBadge, table } from "./widgets.js";

export const sitesOf = ({ session }) => (session.role === "read_only" ? [] : session.sites.filter(manages));

const titleOf = (id) => (id === "*" ? "All sites (*)" : id);

function consumersOf({ model }, site) {
    return model.consumers.filter(({ from, siteId }) => from === site.feed && (site.id === "*" || siteId === site.id));
}

// A site is listed only once it has something, so a new tenant's is opened by name.
const askSite = (app, feed) => ask(app, {
    title: `Open a site of ${feed}`,
    body: () => input("site", "Site", { required: true }),
    confirm: "Open",
    submit: async (values) => void (location.hash = link("sites", feed, values.get("site").trim())),
});

function siteRow(app, site) {
    const consumers = consumersOf(app, site);
    const counts = ["failing", "degraded", "healthy"].map((health) => [health, consumers.filter((each) => each.health === health).length]);
    return [`${site.feed} ${site.id}`, h("a", { href: link("sites", site.feed, site.id) }, titleOf(site.id)), site.feed,
        h("div.line", counts.map(([health, count]) => count > 0 && badge(`${number(count)} ${health}`, health)), !consumers.length && "none"),
        site.id === "*" && h("div.tools", button("Open another site…", () => askSite(app, site.feed)))];
}

function sitePage(app, site) {
    const api = app.api.ofSite(site);
    const webhooks = new Reading(() => api.read("/webhooks"));
    const ofSite = ({ siteId }) => site.id === "*" && h("small", `site ${siteId}`);

    const subscriptionRow = (consumer) => [consumer.id,
        [h("a", { href: link("consumers", consumer.id) }, consumer.name), ofSite(consumer)], consumer.kind, stateBadge(consumer),
        consumer.site && h("div.tools",
            button("Edit…", () => editSubscription(app, consumer.site, consumer.id), { about: consumer.name }),
            button("Delete…", () => askDeleteSubscription(app, consumer.site, consumer), { about: consumer.name }))];

    const webhookRow = (webhook) => [webhook.id, [webhook.name, ofSite(webhook)], h("code", webhook.url),
        [webhook.hasSecret ? "set" : badge("missing", "failing"), webhook.overlapEndsAt && h("small", `the old one signs until ${clock(webhook.overlapEndsAt)}`)],
        h("div.tools",
            button("Edit…", () => askWebhook(app, api, webhook), { about: webhook.name }),
            webhook.hasSecret && button("Rotate…", () => askRotation(app, api, webhook), { about: webhook.name }),
            button("Delete…", () => askDeleteWebhook(app, api, webhook), { about: webhook.name }))];

    return {
        load: () => webhooks.load(),
        view() {
            const rows = consumersOf(app, site).map(subscriptionRow);
            return [
                heading(titleOf(site.id), h("small", `A site of ${site.feed}`)),
                card("webhooks", "Webhooks", button("New webhook…", () => askWebhook(app, api)), webhooks.view((all) =>
                    all.length ? table(["Name", "URL", "Secret", ""], all.map(webhookRow)) : empty("No webhooks yet. A subscription posts its events to one."))),
                card("subscriptions", "Subscriptions", button("New subscription…", () => editSubscription(app, site)),
                    rows.length ? table(["Name", "Kind", "State", ""], rows) : empty("No subscriptions yet.")),
            ];
        },
    };
}

export function sitesPage(app, feed, id) {
    const sites = sitesOf(app);
    if (!sites.length) return { view: () => [heading("Sites"), empty("There is no site that this key may manage.")] };
    if (id || sites.length === 1) return sitePage(app, id ? { id, feed } : sites[0]);
    return {
        view: () => [
            heading("Sites"),
            h("section.card", { id: "sites" }, table(["Site", "Feed", "Subscriptions", ""], sitesOf(app).map((site) => siteRow(app, site)))),
        ],
    };
}
