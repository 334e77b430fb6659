import type { WebhookBatch } from "./generated/types.js";
import { parseJson } from "./json.js";

// While a secret is being rotated, the second is made with the new one.
const HEADERS = ["x-lumibase-signature", "x-lumibase-signature-next"];

export interface WebhookRequest {
    /** The body exactly as it came. One that was parsed and written again does not verify. */
    body: string | Uint8Array | ArrayBuffer;
    /** A `Headers`, or an object with names in lower case, as Node.js gives. */
    headers: Headers | Record<string, string | string[] | undefined>;
    secret: string;
    /** How old the signature may be: 300. */
    toleranceSeconds?: number;
}

export class SignatureError extends Error {
    override readonly name = "SignatureError";
}

/** Gives the batch that a webhook's request holds, or rejects with a `SignatureError`. */
export async function verifyWebhook({ body, headers, secret, toleranceSeconds = 300 }: WebhookRequest): Promise<WebhookBatch> {
    if (!secret) {
        throw new TypeError("verifyWebhook needs the webhook's secret");
    }
    const algorithm = { name: "HMAC", hash: "SHA-256" };
    const key = await crypto.subtle.importKey("raw", new TextEncoder().encode(secret), algorithm, false, ["verify"]);
    const content = new Blob([body as BlobPart]);
    for (const name of HEADERS) {
        const header = typeof headers.get === "function" ? headers.get(name) : (headers as Record<string, unknown>)[name];
        const [, time, digest] = /^t=(\d{1,12}),v1=([0-9a-f]{64})$/.exec(String(header)) ?? [];
        if (!digest) {
            continue;
        }
        const signature = Uint8Array.from(digest.match(/../g)!, (byte) => parseInt(byte, 16));
        if (!(await crypto.subtle.verify("HMAC", key, signature, await new Blob([`${time}.`, content]).arrayBuffer()))) {
            continue;
        }
        if (!(Math.abs(Date.now() / 1000 - Number(time)) <= toleranceSeconds)) {
            throw new SignatureError("the request's signature is too old, or a clock is wrong");
        }
        return parseJson(await content.text()) as WebhookBatch;
    }
    throw new SignatureError("the request is not signed with this secret");
}
