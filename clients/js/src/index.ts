export * from "./client.js";
export * from "./consume.js";
export * from "./generated/requests.js";
export type * from "./generated/types.js";
export type { Request } from "./request.js";
export * from "./webhook.js";
