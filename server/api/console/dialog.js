// The dialog that confirms an action or holds a form, and the message that tells how an action ended.
import { byId, h, patch } from "./dom.js";
import { sentence } from "./format.js";
import { button, options } from "./widgets.js";

const SUCCESS_MS = 8000;

let outcome;
let current; // the open dialog

// With no argument, it takes the message away. `output` is what a command printed.
export function report(next) {
    outcome = next;
    patch(byId("outcome"), next && h(`div.toast.${next.tone}`,
        h("div", h("p", next.text), next.output && h("pre", { tabindex: 0 }, next.output)), button("Dismiss", () => report())));
    if (next?.tone === "healthy" && !next.output) setTimeout(() => outcome === next && report(), SUCCESS_MS);
}

// The host has just answered. A 503 that only one request got may have a cause of its own, so its message stays.
export function forgetOutage(wasUnavailable) {
    const isOver = (error) => error?.status === 0 || (wasUnavailable && error?.isOutage);
    if (isOver(outcome?.error)) report();
    if (isOver(current?.error) || isOver(current?.refusal)) current.edit();
}

export const done = (text, output) => ({ tone: "healthy", text, output });
export const failed = (error) => ({ tone: "failing", text: sentence(error.message), error });

const labelled = (label, control, hint) => h("label", { key: control.attributes.name }, label, control, hint && h("small", hint));

export const input = (name, label, attributes, hint) =>
    labelled(label, h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }), hint);
export const textarea = (name, label, text, hint) => labelled(label, h("textarea", { name, rows: 3, spellcheck: "false" }, text), hint);
export const select = (name, label, choices, chosen) => labelled(label, h("select", { name }, options(choices, chosen)));
export const checkbox = (name, label, checked, value = "on") =>
    h("label.choice", { key: name + value }, h("input", { type: "checkbox", name, value, checked: Boolean(checked) }), label);

export const namesIn = (text) => text.split(",").map((name) => name.trim()).filter(Boolean);

// `body(values, dialog)` describes the content, anew after each edit; `values` is the form's FormData. `submit(values)`
// gives the outcome to report, or raises to keep the dialog open. `edited(values, dialog)` is called at first, too,
// and again after an outage that it has put in `dialog.refusal`.
export function ask(app, { title, body, confirm, isDangerous, isOff, edited, submit }) {
    const node = document.body.appendChild(document.createElement("dialog"));
    const values = () => new FormData(node.querySelector("form") ?? undefined);
    const dialog = (current = { render, edit, node });
    let isBusy;

    // The button is never `disabled`, which would take the focus from it.
    function render() {
        patch(node, h("form", { onsubmit, oninput: edit },
            h("h2", { id: "dialog-title" }, title),
            body(values(), dialog),
            h("p.failing", { key: "error", role: "alert" }, dialog.error && sentence(dialog.error.message)),
            h("div.tools", { key: "buttons" },
                button(isBusy ? "Close" : "Cancel", () => node.close()),
                h(`button.${isDangerous ? "danger" : "primary"}`, { "aria-disabled": Boolean(isBusy || isOff?.()) }, isBusy ? "Working…" : confirm))));
    }

    function edit() {
        dialog.error = null;
        render();
        edited?.(values(), dialog);
    }

    async function onsubmit(event) {
        event.preventDefault();
        if (isBusy || isOff?.()) return;
        [isBusy, dialog.error] = [true, null];
        render();
        try {
            report(await submit(values()));
            node.close();
        } catch (refusal) {
            dialog.error = refusal;
            if (!node.open) report(failed(refusal));
        }
        isBusy = false;
        render();
        app.refresh();
    }

    node.setAttribute("aria-labelledby", "dialog-title");
    node.onclose = () => {
        node.remove();
        if (current === dialog) current = null;
    };
    render();
    edit();
    node.showModal();
}
