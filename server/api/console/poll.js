// Repeats a step that reads from the host, until it is stopped.

const VISIBLE_MS = 1000;
const HIDDEN_MS = 15000;
const LONGEST_MS = 5000;

export class Poll {
    constructor(step) {
        this.run(step);
    }

    // Starts the next step now, or as soon as the running one has ended.
    wake() {
        this.resolve();
    }

    stop() {
        this.isStopped = true;
    }

    async run(step) {
        while (!this.isStopped) {
            const woken = new Promise((resolve) => (this.resolve = resolve));
            const started = performance.now();
            await step().catch(reportError);
            // A host that is slow to answer is asked less often.
            const pause = Math.min(LONGEST_MS, Math.max(VISIBLE_MS, 4 * (performance.now() - started)));
            setTimeout(this.resolve, document.hidden ? HIDDEN_MS : pause);
            await woken;
        }
    }
}
