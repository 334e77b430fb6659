// The host's HTTP API, as one token sees it.

const TIMEOUT_S = 10;

export class ApiError extends Error {
    // The status is 0 when nothing answered.
    constructor(status, message) {
        super(message);
        this.status = status;
    }

    get isOutage() {
        return this.status === 0 || this.status === 503;
    }

    // The cursor that was sent has expired, or belongs to a journal that has been replaced.
    get lostCursor() {
        return this.status === 410 || this.status === 400;
    }
}

// fetch sends each character of a header as one byte.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

// A double would round a 64-bit integer, so such a number stays as it was written.
const keepDigits = (_, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value;

export class Api {
    constructor(headers, prefix = "api/v1") {
        Object.assign(this, { headers, prefix });
    }

    static of(token) {
        return new Api({ Authorization: `Bearer ${asBytes(token)}` });
    }

    ofSite({ id, feed }) {
        return new Api({ ...this.headers, "X-Lumi-Site": asBytes(id), "X-Moontail-Feed": asBytes(feed) });
    }

    // The routes under one member of a collection.
    under(collection, id) {
        return new Api(this.headers, `${this.prefix}${collection}/${encodeURIComponent(id)}`);
    }

    // Gives {data, meta}. Empty parameters of `query` are left out. `hasRows` is for an answer with a database's values.
    // Only reading has a time limit, since a change goes on in the host whether or not the page waits for it.
    async request(method, path, { query = {}, body, hasRows } = {}) {
        const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
        let response, text;
        try {
            response = await fetch(`${this.prefix}${path}?${search}`, {
                method,
                headers: body ? { ...this.headers, "Content-Type": "application/json" } : this.headers,
                body: JSON.stringify(body),
                signal: method === "GET" ? AbortSignal.timeout(1000 * TIMEOUT_S) : null,
            });
            text = await response.text();
        } catch {
            throw new ApiError(0, "the host does not answer");
        }
        if (response.headers.get("Content-Type") !== "application/json")
            throw new ApiError(0, `something other than the host answered, with ${response.status}`);
        const answer = JSON.parse(text, hasRows && keepDigits);
        if (!response.ok) throw new ApiError(response.status, answer.errors?.[0]?.message ?? `status ${response.status}`);
        return answer;
    }

    async read(path, query, hasRows) {
        return (await this.request("GET", path, { query, hasRows })).data;
    }

    async send(method, path, body, query) {
        return (await this.request(method, path, { body, query })).data;
    }
}
