// The frame around the pages: the refresh that keeps them current, the verdict, and which page is shown.
// A page is made by a function of (app, ...the segments of its address), and has view(app) and perhaps load().
import { Api, ApiError } from "./api.js";
import { consumerPage } from "./consumer.js";
import { deliveriesPage } from "./deliveries.js";
import { forgetOutage } from "./dialog.js";
import { byId, h, patch } from "./dom.js";
import { flowPage } from "./flow.js";
import { duration } from "./format.js";
import { readHost, readSites } from "./model.js";
import { Poll } from "./poll.js";
import { signIn, signOut } from "./sign_in.js";
import { sitesOf, sitesPage } from "./sites.js";
import { sourcePage } from "./source.js";
import { streamsOf, tailPage } from "./tail.js";
import { judge, MARKS } from "./verdict.js";
import { button, link } from "./widgets.js";

const SILENCE_MS = 4000;
const PAGES = new Map(Object.entries({ consumers: consumerPage, sources: sourcePage, deliveries: deliveriesPage, tail: tailPage, sites: sitesPage }));

function address() {
    try {
        return location.hash.split("/").slice(1).map(decodeURIComponent);
    } catch {
        return [];
    }
}

class App {
    constructor(token) {
        this.api = Api.of(token);
        this.poll = new Poll(() => this.read());
        addEventListener("hashchange", () => this.model && this.open());
        document.addEventListener("visibilitychange", () => this.refresh());
        this.render();
    }

    get isOperator() {
        return this.session.role === "operator";
    }

    async read() {
        // A host that hangs must not stay green until the request times out.
        const silence = setTimeout(() => {
            this.outage ??= new ApiError(0, "the host is slow to answer");
            this.render();
        }, SILENCE_MS);
        try {
            const session = await this.api.read("/session");
            const model = await (session.role === "feed" ? readSites : readHost)(this.api, session);
            const isNewRole = session.role !== this.session?.role;
            forgetOutage(Boolean(this.outage));
            Object.assign(this, { session, model, outage: null, readAt: Date.now() });
            if (isNewRole) this.open();
        } catch (error) {
            if (error.status === 401) return signOut("The token is no longer accepted.");
            this.outage = error;
        } finally {
            clearTimeout(silence);
        }
        this.render();
    }

    open() {
        const [name, ...parameters] = address();
        const page = (this.page = (PAGES.get(name) ?? flowPage)(this, ...parameters));
        const isFirst = !this.pagePoll;
        this.pagePoll?.stop();
        this.pagePoll = new Poll(async () => {
            if (document.hidden || !page.load) return;
            await page.load();
            this.render();
        });
        patch(byId("page"));
        this.render();
        if (!isFirst) this.focusPage();
        scrollTo(0, 0);
    }

    leave() {
        location.hash = link();
    }

    refresh() {
        this.poll.wake();
        this.pagePoll?.wake();
        this.render();
    }

    focusPage() {
        byId("page").querySelector("h2")?.focus({ preventScroll: true });
    }

    navigation() {
        const pages = [
            ["", "Overview"],
            (this.session.role !== "feed" || sitesOf(this).length) && ["deliveries", "Deliveries"],
            streamsOf(this).length && ["tail", "Live tail"],
            sitesOf(this).length && ["sites", sitesOf(this).length > 1 ? "Sites" : "Webhooks"],
        ];
        const current = ["consumers", "sources"].includes(address()[0]) ? "" : address()[0] ?? "";
        return pages.filter(Boolean).map(([name, label]) => h("a", { key: name, href: link(name), "aria-current": name === current && "page" }, label));
    }

    identity() {
        const { session: { keyId, role, sites }, model: { version, uptimeMs } } = this;
        if (role === "feed") return `${keyId} · ${sites.length === 1 ? `site ${sites[0].id}` : `${sites.length} sites`}`;
        return `${keyId}${role === "read_only" ? " (read-only)" : ""} · ${version} · up ${duration(uptimeMs - (uptimeMs % 1000))}`;
    }

    render() {
        const focused = document.activeElement;
        const [health, headline, detail] = judge(this);
        document.title = `${MARKS[health]} ${headline} · moontail`;
        patch(byId("verdict"), h(`div.verdict.${health}`, h("span.mark", { "aria-hidden": true }, MARKS[health]), h("strong", headline), h("span.clamp", detail)));
        patch(byId("navigation"), this.model && this.navigation());
        patch(byId("identity"), this.model && h("small.clip", this.identity()), button("Sign out", () => signOut()));
        patch(byId("page"), this.page?.view(this));
        byId("page").classList.toggle("outdated", Boolean(this.outage));
        if (!focused.isConnected) this.focusPage();
    }
}

// The first click of a double click may put another control under the pointer.
addEventListener("click", (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
}, true);

new App(await signIn());
