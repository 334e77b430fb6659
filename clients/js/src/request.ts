// What the generated functions are made of.
import type { operations } from "./generated/types.js";

/** A request as plain data, for `client.request`, which gives a `Result`. */
export interface Request<Result> {
    method: string;
    path: string;
    query?: Record<string, unknown>;
    body?: unknown;
    /** It is never set, and only carries the type. */
    readonly result?: Result;
}

type Json<Message> = Message extends { content: { "application/json": infer Value } } ? Value : never;
type Successes<Responses> = Responses[keyof Responses & (200 | 201 | 202)];

export type Answer<Id extends keyof operations> = Json<Successes<operations[Id]["responses"]>>;
export type Body<Id extends keyof operations> = Json<NonNullable<operations[Id]["requestBody"]>>;
export type Query<Id extends keyof operations> = operations[Id]["parameters"]["query"];

/** A URL takes "." and ".." for steps in its path however they are escaped, so they would name another request. */
export function segment(text: string): string {
    if (/^\.{0,2}$/.test(text)) {
        throw new RangeError(`"${text}" cannot be an id in a URL`);
    }
    return encodeURIComponent(text);
}
