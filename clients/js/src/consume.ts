import { type Client, MoontailError } from "./client.js";
import { ackCdcSubscription, readCdcEvents } from "./generated/requests.js";
import type { Envelope } from "./generated/types.js";
import type { Request } from "./request.js";

const WAIT_SECONDS = 25;
const TIMEOUT_MS = 60_000;
const LAST_ACK_TIMEOUT_MS = 5_000;
const FIRST_DELAY_MS = 100;
const LONGEST_DELAY_MS = 10_000;

export interface ConsumeOptions {
    /** The most events that one read takes, and so the most that a crash repeats. */
    limit?: number;
    /** Ends the loop without an error, once the event at hand is handled and acked. */
    signal?: AbortSignal;
    /** Hears of each failure that is tried again, such as a host that is down. */
    onRetry?: (error: unknown) => void;
}

function sleep(ms: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
        const timer = setTimeout(wake, ms);
        function wake() {
            clearTimeout(timer);
            signal?.removeEventListener("abort", wake);
            resolve();
        }
        signal?.addEventListener("abort", wake);
    });
}

function mayPass(error: unknown): boolean {
    return !(error instanceof MoontailError) || error.status >= 500 || error.status === 408 || error.status === 429;
}

/** Undefined once the signal has aborted. */
async function persist<Result>(client: Client, request: Request<Result>, { signal, onRetry }: ConsumeOptions) {
    for (let delay = FIRST_DELAY_MS; !signal?.aborted; delay = Math.min(2 * delay, LONGEST_DELAY_MS)) {
        try {
            const limits = [AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])];
            return await client.request(request, { signal: AbortSignal.any(limits) });
        } catch (error) {
            if (!mayPass(error)) {
                throw error;
            }
            if (!signal?.aborted) {
                onRetry?.(error);
                await sleep(delay, signal);
            }
        }
    }
    return undefined;
}

/** Someone has moved the checkpoint further on, and the next read starts there. */
function ignoreRegression(error: unknown): void {
    if (!(error instanceof MoontailError && error.code === "ACK_REGRESSION")) {
        throw error;
    }
}

/**
 * Gives a pull subscription's events for ever, from its checkpoint, and waits out outages. An event counts as handled
 * when the loop asks for the next, so one whose turn ends in an exception or a `break` comes again.
 */
export async function* consume(client: Client, subscription: string, options: ConsumeOptions = {}): AsyncGenerator<Envelope, void> {
    const read = readCdcEvents({ subscription, wait: WAIT_SECONDS, limit: options.limit });
    let handled: string | undefined;
    try {
        for (let page; (page = await persist(client, read, options));) {
            for (const event of page.data) {
                const { cursor } = event;
                yield event;
                handled = cursor;
                if (options.signal?.aborted) {
                    return;
                }
            }
            await persist(client, ackCdcSubscription(subscription, page.meta.nextCursor), options).catch(ignoreRegression);
            handled = options.signal?.aborted ? handled : undefined;
        }
    } finally {
        // If this fails, the events only come again.
        if (handled !== undefined) {
            const signal = AbortSignal.timeout(LAST_ACK_TIMEOUT_MS);
            await client.request(ackCdcSubscription(subscription, handled), { signal }).catch(() => undefined);
        }
    }
}
