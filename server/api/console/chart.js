// A headline figure above a line plot of the last minutes.
import { duration, element, fill, number } from "./view.js";

const SHORTEST_MS = 60000;
const LONGEST_MS = 600000;
const BREAK_MS = 15000; // samples further apart are not joined

function svg(tag, attributes) {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
}

// 1, 2, 3 or 5 times a power of ten.
function roundUp(value) {
    const power = 10 ** Math.floor(Math.log10(value));
    return power * [1, 2, 3, 5, 10].find((step) => step * power >= value);
}

export class Chart {
    samples = [];
    figure = element("p", "figure");
    top = element("div", "axis");
    bottom = element("div", "axis");
    plot = svg("svg", { class: "plot", viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true });

    constructor(card) {
        card.append(this.figure, this.top, this.plot, this.bottom);
    }

    headline(value, caption) {
        fill(this.figure, element("strong", "", value), caption);
    }

    // `values` maps each line's key to its value now, and `colourOf` gives a key's CSS class.
    add(values, unit, colourOf = () => "series-0") {
        const now = performance.now();
        if (unit !== this.unit) this.samples = [];
        this.unit = unit;
        this.samples = [...this.samples.filter(({ time }) => now - time < LONGEST_MS), { time: now, values }];

        const keys = [...values.keys()];
        const span = SHORTEST_MS * Math.max(1, Math.ceil((now - this.samples[0].time) / SHORTEST_MS));
        const peaks = this.samples.map((sample) => Math.max(...keys.map((key) => sample.values.get(key) ?? 0)));
        const top = roundUp(Math.max(10, ...peaks));
        const place = (time, value) => `${100 - (100 * (now - time)) / span} ${100 - (100 * value) / top}`;
        fill(this.plot, ...keys.map((key) => svg("path", { class: colourOf(key), d: this.line(key, place) })));
        fill(this.top, `${number(top)} ${unit}`);
        fill(this.bottom, element("span", "", `${duration(span)} ago`), element("span", "", "now"));
    }

    line(key, place) {
        return this.samples
            .filter(({ values }) => values.has(key))
            .map(({ time, values }, i, all) => {
                const joined = i > 0 && time - all[i - 1].time < BREAK_MS;
                const point = place(time, values.get(key));
                return joined ? `L${point}` : `M${point}h0`;
            })
            .join("");
    }
}
