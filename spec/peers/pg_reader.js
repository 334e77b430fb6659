// node pg_reader.js URL SLOT PUBLICATION COUNT
// Reads a slot with pg-logical-replication, and reports as spec/bench/measure.lua describes.
const { LogicalReplicationService, PgoutputPlugin } = require('pg-logical-replication');

const [url, slot, publication, wanted] = process.argv.slice(2);
// Its default, an acknowledgement for every message, would slow it down.
const service = new LogicalReplicationService(
    { connectionString: url },
    { acknowledge: { auto: false, timeoutSeconds: 10 } },
);
const started = performance.now();
let count = 0;
let checksum = 0;

service.on('data', (_lsn, message) => {
    const row = message.new ?? message.key ?? message.old;
    if (!row || Number(row.id) === 0) return;
    checksum += Number(row.id) + (message.new?.note.length ?? 0);
    if (++count === Number(wanted)) {
        console.log(`done ${count} ${checksum} ${Math.round((performance.now() - started) * 1000)}`);
    }
});
service.subscribe(new PgoutputPlugin({ protoVersion: 1, publicationNames: [publication] }), slot);
