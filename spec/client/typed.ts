// Compiled against the installed package. Each expected error shows that the types are not `any`.
import {
    ackCdcSubscription, consume, createCdcSubscription, createClient, type Envelope, readCdcEvents, replayCdcSubscription,
} from "@moontail/client";

const client = createClient({ url: "http://127.0.0.1:8080", token: "token", site: "site" });
const { data, meta } = await client.request(readCdcEvents({ operations: ["create"], limit: 5 }));
const first: Envelope = data[0];
const title: unknown = first.data?.title;
await client.request(ackCdcSubscription("id", meta.nextCursor));
await client.request(replayCdcSubscription("id", { occurred_after: String(title) }));

// @ts-expect-error
readCdcEvents({ operations: ["insert"] });
// @ts-expect-error
createCdcSubscription({ name: "no kind" });
for await (const event of consume(client, "id")) {
    // @ts-expect-error
    event.itemID;
}
