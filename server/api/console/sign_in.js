// Signing in and out. The token is kept for the tab alone.
import { Api } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { Poll } from "./poll.js";

const STORED = "moontail.session";

// Loading the page anew leaves nothing of the last key's data behind.
export function signOut(reason) {
    sessionStorage.setItem(STORED, JSON.stringify({ reason }));
    location.reload();
}

function askToken(reason, resolve) {
    let isBusy, outage;

    // The field has no name, so that no submission can put it in a URL.
    const render = () => probe.isStopped || patch(byId("page"), h("form.card.sign-in", { id: "sign-in", key: "sign-in", onsubmit },
        h("h2", "Sign in"),
        outage && h("p.notice.degraded", { id: "sign-in-outage", key: "outage", role: "status" }, sentence(outage.message)),
        h("label", "Token", h("input", { id: "token", type: "password", required: true, autocomplete: "current-password" })),
        h("p.failing", { id: "sign-in-error", key: "error", role: "alert" }, reason),
        h("button.primary", { "aria-disabled": Boolean(isBusy) }, isBusy ? "Signing in…" : "Sign in"),
        h("small", "Use the token of one of the server's ", h("code", "operators"), ", or of a feed's ", h("code", "api_keys"), ". It is kept for this tab only.")));

    // A standby refuses every request, so it can say what it is before anyone types a token.
    const probe = new Poll(async () => {
        outage = await new Api({}).read("/session").catch((error) => error.isOutage && error);
        render();
    });

    async function onsubmit(event) {
        event.preventDefault();
        if (isBusy) return;
        const token = byId("token").value.trim();
        [isBusy, reason] = [true, null];
        render();
        try {
            await Api.of(token).read("/session");
            probe.stop();
            sessionStorage.setItem(STORED, JSON.stringify({ token }));
            resolve(token);
        } catch (error) {
            if (error.isOutage) outage = error;
            else reason = `Could not sign in: ${error.message}.`;
        }
        isBusy = false;
        render();
    }

    render();
    byId("token").focus();
}

export async function signIn() {
    const { token, reason } = JSON.parse(sessionStorage.getItem(STORED)) ?? {};
    return token ?? new Promise((resolve) => askToken(reason, resolve));
}
