import { isInteger, parse } from "lossless-json";

/** An integer that a `number` would round, such as a large `bigint` key, becomes a `bigint`. */
export function parseJson(text: string): unknown {
    return parse(text, null, (digits) =>
        isInteger(digits) && !Number.isSafeInteger(Number(digits)) ? BigInt(digits) : Number(digits));
}
