// Signing in and out, and the refresh that keeps the page current.
import { Api, sleep, untilVisible } from "./api.js";
import { refreshDeliveries } from "./deliveries.js";
import { Overview } from "./overview.js";
import { showSubscriptions } from "./subscriptions.js";
import { Tail } from "./tail.js";
import { badge, byId, fill } from "./view.js";

const REFRESH_MS = 1000;
const SESSION = "moontail.session";

// Loading the page anew leaves nothing of the last key's data behind.
function signOut(site, reason) {
    sessionStorage.setItem(SESSION, JSON.stringify({ site, reason }));
    location.reload();
}

class Dashboard {
    constructor(session) {
        this.site = session.site;
        this.api = new Api(session);
        this.overview = new Overview(this.api);
        this.tail = new Tail(this.api, this.site);
    }

    async refresh() {
        const status = await this.overview.read();
        const manages = status.capabilities.some((name) => name === "admin" || name === "cdc:manage");
        const records = manages ? await this.api.read("subscriptions") : null;
        fill(byId("identity"), `${status.feed} · site ${status.siteId} · key ${status.keyId}`);
        showSubscriptions(this.api, this.site, records, () => this.wake());
        this.overview.showLag(status.sources, records);
        this.tail.configure(status);
        await refreshDeliveries(this.api, records);
    }

    async run() {
        document.title = `${this.site} · moontail`;
        byId("sign-out").hidden = byId("dashboard").hidden = false;
        byId("sign-out").onclick = () => signOut(this.site);
        this.tail.run();
        for (;;) {
            await untilVisible();
            const woken = new Promise((resolve) => (this.wake = resolve));
            const started = performance.now();
            const error = await this.refresh().catch((failure) => failure);
            if (error?.status === 401) return signOut(this.site, "The token is no longer accepted.");
            fill(byId("connection"), badge(error ? "reconnecting" : "live"));
            fill(byId("outage"), error && `Not up to date: ${error.message}. Trying again…`);
            // A host that is slow to answer is asked less often.
            const pause = error ? REFRESH_MS : Math.max(REFRESH_MS, 4 * (performance.now() - started));
            await Promise.race([woken, sleep(pause)]);
        }
    }
}

function askSignIn({ site = "", reason }) {
    const form = byId("sign-in");
    form.hidden = false;
    byId("site").value = site;
    byId(site ? "token" : "site").focus();
    fill(byId("sign-in-error"), reason);
    return new Promise((resolve) => {
        form.onsubmit = async (event) => {
            event.preventDefault();
            const session = { site: byId("site").value.trim(), token: byId("token").value.trim() };
            try {
                await new Api(session).read("status");
            } catch (error) {
                fill(byId("sign-in-error"), `Could not sign in: ${error.message}.`);
                return;
            }
            form.remove();
            resolve(session);
        };
    });
}

const saved = JSON.parse(sessionStorage.getItem(SESSION)) ?? {};
const session = saved.token ? saved : await askSignIn(saved);
sessionStorage.setItem(SESSION, JSON.stringify(session));
new Dashboard(session).run();
