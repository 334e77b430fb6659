// The plots of a source's or a consumer's history, which the host keeps.
import { h } from "./dom.js";
import { clock, rate } from "./format.js";
import { card, options, Reading } from "./widgets.js";

const RANGES = [["10m", "Last 10 minutes"], ["2h", "Last 2 hours"], ["24h", "Last 24 hours"]];
const LEAST_STEPS = 30;

// The least of 1, 2, 5, 10, 20 and so on that is no less than the value.
function roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
    return power * [1, 2, 5, 10].find((factor) => power * factor >= value);
}

const pointsOf = (values, steps, top) => values.map((value, index) => `${steps - values.length + 1 + index},${100 - (100 * value) / top}`).join(" ");

function curve(values, steps, top) {
    const line = pointsOf(values, steps, top);
    return values.length > 1 && [h("polygon", { points: `${steps - values.length + 1},100 ${line} ${steps},100` }), h("polyline", { points: line })];
}

// The shape of the last minute's rate, beside the figure that says the same.
export function sparkline(rates = []) {
    const steps = LEAST_STEPS - 1;
    return h("svg.curve.sparkline", { viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", "aria-hidden": true },
        curve(rates, steps, Math.max(1, ...rates)));
}

export class History {
    range = RANGES[0][0];

    // `lags` are [title, member of the history, format], for the plots beside that of the rate.
    constructor(app, apiOf, lags) {
        this.app = app;
        this.plots = [["Rate", "rate", rate], ...lags];
        this.reading = new Reading(() => apiOf().read("/history", { range: this.range }));
    }

    point(back) {
        this.back = back;
        this.app.render();
    }

    plot({ stepMs, endAt }, values, title, format) {
        const steps = Math.max(LEAST_STEPS, values.length - 1);
        const top = roundUp(Math.max(...values));
        const timeOf = (back) => clock(Date.parse(endAt) - back * stepMs);
        const back = Math.min(this.back ?? 0, values.length - 1);
        const onpointermove = ({ clientX, currentTarget }) => {
            const { right, width } = currentTarget.getBoundingClientRect();
            this.point(Math.max(0, Math.round(((right - clientX) / width) * steps)));
        };
        const label = `${title}, at most ${format(Math.max(0, ...values))}`;
        return h("figure.plot",
            h("figcaption", h("small", back > 0 ? `${title} at ${timeOf(back)}` : title), h("strong", format(values.at(-1 - back) ?? 0))),
            h("small.axis", format(top)),
            h("svg.curve", { viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", role: "img", "aria-label": label, onpointermove, onpointerleave: () => this.point(null) },
                h("path.grid", { d: `M0 0H${steps}M0 50H${steps}M0 100H${steps}` }),
                curve(values, steps, top),
                back > 0 && h("path.pointer", { d: `M${steps - back} 0V100` })),
            h("div.span", h("small", timeOf(steps)), h("small", timeOf(0))));
    }

    view() {
        const onchange = ({ target }) => {
            this.range = target.value;
            this.app.refresh();
        };
        return card("history", "History", h("select", { "aria-label": "Range", onchange }, options(RANGES, this.range)),
            this.reading.view((history) =>
                h("div.plots", this.plots.map(([title, member, format]) => this.plot(history, history[member], title, format)))));
    }
}
