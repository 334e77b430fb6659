import type { Errors } from "./generated/types.js";
import { parseJson } from "./json.js";
import type { Request } from "./request.js";

export interface ClientOptions {
    /** The server, such as `http://127.0.0.1:8080`. It may end in a proxy's path. */
    url: string | URL;
    token: string;
    /** The site whose feed is meant. An operator's requests about the whole host need none. */
    site?: string;
    fetch?: typeof fetch;
}

export interface Client {
    /** Sends a request once. It rejects with a `MoontailError` if the server refuses it. */
    request<Result>(request: Request<Result>, options?: { signal?: AbortSignal }): Promise<Result>;
}

export class MoontailError extends Error {
    override readonly name = "MoontailError";
    /** Such as `CURSOR_EXPIRED`. It is undefined for an answer that is not moontail's, such as a proxy's. */
    readonly code?: string;
    /** After `CURSOR_EXPIRED` or `GAP`, where reading can go on. */
    readonly earliestCursor?: string;

    constructor(readonly status: number, failure?: Errors["errors"][number]) {
        super(failure?.message ?? `the server answered ${status}`);
        this.code = failure?.code;
        this.earliestCursor = failure?.earliestCursor;
    }
}

async function refusal(response: Response): Promise<MoontailError> {
    const body: Partial<Errors> | undefined = await response.json().catch(() => undefined);
    return new MoontailError(response.status, body?.errors?.[0]);
}

export function createClient({ url, token, site, fetch: send = fetch }: ClientOptions): Client {
    const base = new URL(url).href.replace(/\/$/, "");
    const headers = new Headers({ Authorization: `Bearer ${token}`, "Content-Type": "application/json" });
    if (site !== undefined) {
        headers.set("X-Lumi-Site", site);
    }
    return {
        async request<Result>({ method, path, query, body }: Request<Result>, { signal }: { signal?: AbortSignal } = {}) {
            const target = new URL(base + path);
            for (const [name, value] of Object.entries(query ?? {})) {
                if (value !== undefined && value !== null) {
                    target.searchParams.set(name, String(value));
                }
            }
            const response = await send(target, { method, headers, body: JSON.stringify(body), signal });
            if (!response.ok) {
                throw await refusal(response);
            }
            return parseJson(await response.text()) as Result;
        },
    };
}
