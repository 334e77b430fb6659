// The dialog of a replay. It asks the host what the replay would do, and allows only one that has been counted.
import { ask, done, input, select } from "./dialog.js";
import { h } from "./dom.js";
import { localTime, plural, sentence } from "./format.js";
import { button } from "./widgets.js";

const TYPING_MS = 250;

function effectOf({ skips, resends, exact }) {
    const events = (count) => (exact ? "" : "at least ") + plural(count, "event");
    if (skips) return h("p.notice.degraded", `This skips ${events(skips)}, which will never be delivered.`);
    return h("p.notice", resends || !exact ? `This sends ${events(resends)} again.` : "This skips no event, and sends none again.");
}

// `backfill` opens the dialog of a backfill instead.
export function askReplay(app, consumer, backfill) {
    let preview, afterGap, timer;

    function targetOf(values) {
        return {
            oldest: () => ({}),
            gap: () => ({ cursor: afterGap }),
            time: () => values.get("time") && { occurred_after: new Date(values.get("time")).toISOString() },
            cursor: () => values.get("cursor").trim() && { cursor: values.get("cursor").trim() },
        }[values.get("from")]();
    }

    function edited(values, dialog) {
        clearTimeout(timer);
        preview = dialog.refusal = null;
        const turn = (timer = setTimeout(async () => {
            const target = targetOf(values);
            const answer = await (target ? consumer.api.read("/replay", target).catch((error) => error) : new Error("say where to start"));
            if (turn !== timer) return;
            if (answer instanceof Error) dialog.refusal = answer;
            else preview = answer;
            afterGap = preview?.cursorAfterGap ?? afterGap;
            dialog.render();
        }, TYPING_MS));
        dialog.render();
    }

    function gapView({ node, edit }) {
        const startAfterGap = () => {
            const { from } = node.querySelector("form").elements;
            from.value = "gap";
            from.focus();
            edit();
        };
        const backfillInstead = () => {
            node.close();
            backfill();
        };
        return [
            h("p.notice.failing", "Changes were lost in a gap after that point, so this replay would leave it stale. A backfill repairs its copy."),
            h("div.tools", button("Backfill instead…", backfillInstead, { style: "primary" }), button("Start after the gap", startAfterGap)),
        ];
    }

    function previewView(values, dialog) {
        if (dialog.refusal) return h("p.notice.failing", sentence(dialog.refusal.message));
        if (!preview) return h("p.notice", "Counting…");
        if (preview.cursorAfterGap) return gapView(dialog);
        return [effectOf(preview), values.get("from") === "gap" && h("p.notice.degraded", "The changes that were lost in the gap stay missing.")];
    }

    const starts = () => [["oldest", "The oldest retained event"], ["time", "A time"], ["cursor", "A cursor"], afterGap && ["gap", "After the gap"]];
    const beforeLag = localTime(Date.now() - consumer.lag.behindMs - 60000).replace(" ", "T");

    ask(app, {
        title: `Replay ${consumer.name}`,
        body: (values, dialog) => [
            select("from", "Start from", starts().filter(Boolean)),
            values.get("from") === "time" && input("time", "Local time", { type: "datetime-local", step: 1, value: beforeLag }),
            values.get("from") === "cursor" && input("cursor", "Cursor", { value: consumer.cursor }, "At first, this is its checkpoint."),
            h("div.stack", { id: "preview", key: "preview", role: "status" }, previewView(values, dialog)),
        ],
        confirm: "Move the checkpoint",
        isDangerous: true,
        isOff: () => !preview || preview.cursorAfterGap,
        edited,
        async submit() {
            await consumer.api.send("POST", "/replay", { cursor: preview.cursor });
            return done(`Replaying ${consumer.name}.`);
        },
    });
}
