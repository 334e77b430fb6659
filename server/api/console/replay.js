// The dialog that confirms a replay.
import { subscriptionPath } from "./api.js";
import { byId, fill } from "./view.js";

const dialog = byId("replay");
const from = byId("replay-from");
const inputs = { time: byId("replay-time"), cursor: byId("replay-cursor") };

function showChosenInput() {
    for (const [name, input] of Object.entries(inputs)) input.parentElement.hidden = input.disabled = name !== from.value;
}

function asLocalInput(ms) {
    return new Date(ms - 60000 * new Date(ms).getTimezoneOffset()).toISOString().slice(0, 19);
}

async function chosenStart(api) {
    if (from.value === "time") return { occurred_after: new Date(inputs.time.value).toISOString() };
    if (from.value === "cursor") return { cursor: inputs.cursor.value.trim() };
    return { cursor: (await api.read("status")).sources[0].earliestCursor };
}

// Gives whether the subscription was replayed. What the fields start with skips nothing.
export function askReplay(api, record) {
    fill(byId("replay-title"), `Replay ${record.name}?`);
    fill(byId("replay-error"));
    inputs.time.value = asLocalInput(Date.now() - record.lag.behindMs - 60000);
    inputs.cursor.value = record.cursor ?? "";
    from.value = record.status === "dead" && record.cursor ? "cursor" : "oldest";
    showChosenInput();
    dialog.returnValue = "";
    dialog.onsubmit = async (event) => {
        event.preventDefault();
        event.submitter.disabled = true;
        try {
            await api.request("POST", subscriptionPath(record, "/replay"), { body: await chosenStart(api) });
            dialog.close("replayed");
        } catch (error) {
            fill(byId("replay-error"), error.message);
        }
        event.submitter.disabled = false;
    };
    dialog.showModal();
    return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "replayed")));
}

from.onchange = showChosenInput;
byId("replay-cancel").onclick = () => dialog.close();
