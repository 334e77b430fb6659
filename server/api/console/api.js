// The feed's HTTP API, as one signed-in key sees it.

const TIMEOUT_MS = 10000;

export class ApiError extends Error {
    // The status is 0 when nothing answered.
    constructor(status, { message, earliestCursor }) {
        super(message);
        Object.assign(this, { status, earliestCursor });
    }

    // The cursor that was sent has expired, or belongs to a journal that has been replaced.
    get lostCursor() {
        return this.status === 410 || this.status === 400;
    }
}

// fetch sends each character of a header as one byte.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

export class Api {
    constructor({ site, token }) {
        this.headers = { Authorization: `Bearer ${asBytes(token)}`, "X-Lumi-Site": asBytes(site) };
    }

    // Gives {data, meta}. Parameters of `query` that are empty are left out.
    async request(method, path, { query = {}, body, reviver, signal } = {}) {
        const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
        const deadline = AbortSignal.timeout(TIMEOUT_MS + 1000 * (query.wait ?? 0));
        let response, text;
        try {
            response = await fetch(`api/v1/cdc/${path}?${search}`, {
                method,
                headers: body ? { ...this.headers, "Content-Type": "application/json" } : this.headers,
                body: JSON.stringify(body),
                signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
            });
            text = await response.text();
        } catch {
            throw new ApiError(0, { message: "the host does not answer" });
        }
        if (response.headers.get("Content-Type") !== "application/json")
            throw new ApiError(0, { message: `something other than the feed answered, with ${response.status}` });
        const answer = JSON.parse(text, reviver);
        if (!response.ok) throw new ApiError(response.status, answer.errors[0]);
        return answer;
    }

    async read(path, query) {
        return (await this.request("GET", path, { query })).data;
    }
}

export const subscriptionPath = (record, rest = "") => `subscriptions/${encodeURIComponent(record.id)}${rest}`;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// A page that nobody sees asks the host for nothing.
export async function untilVisible() {
    while (document.hidden)
        await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}
