// The schema changes of a consumer's tables. The host searches its journal for them, so each reading goes on from the last.
import { h } from "./dom.js";
import { card, empty, expandable, Reading, time } from "./widgets.js";

const SHOWN = 20;

function columnChanges(before, after) {
    const find = (columns, { id, name }) => columns.find((other) => (id && other.id ? other.id === id : other.name === name));
    return [
        ...after.flatMap((column) => {
            const old = find(before, column);
            if (!old) return `added ${column.name} ${column.type}`;
            return [old.name !== column.name && `renamed ${old.name} to ${column.name}`, old.type !== column.type && `${column.name} is now ${column.type}`];
        }),
        ...before.map((column) => !find(after, column) && `dropped ${column.name}`),
    ];
}

function summaryOf({ dropped, uncaptured, previous, relation, columns, rows, reason }) {
    if (uncaptured || dropped) return uncaptured ? "no longer captured" : "dropped";
    const changes = previous ? [previous.relation !== relation && `renamed from ${previous.relation}`, ...columnChanges(previous.columns, columns)] : ["new table"];
    return [...changes, rows !== "same" && reason].filter(Boolean).join(", ") || "altered";
}

const changeView = (change) => h("li", { key: change.cursor },
    expandable([change.commit_time && time(change.commit_time), h("strong.clip", change.relation), h("span.rest", summaryOf(change))], change));

export function schemaChanges(apiOf) {
    const reading = new Reading(async () => {
        const { changes = [], cursor, isPartial } = reading.error?.lostCursor ? {} : reading.value ?? {};
        const { data, meta } = await apiOf().request("GET", "/schema-changes", { query: { cursor, limit: SHOWN } });
        return { changes: [...data.toReversed(), ...changes].slice(0, SHOWN), cursor: meta.nextCursor, isPartial: isPartial || meta.skipped };
    });
    const list = ({ changes, isPartial }) =>
        changes.length ? h("ul.rows", changes.map(changeView)) : empty(`The ${isPartial ? "newest part of the " : ""}journal has none.`);
    return { reading, view: () => card("schema-changes", "Schema changes", null, reading.view(list)) };
}
