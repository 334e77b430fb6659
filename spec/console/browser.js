// Headless Chromium. Each line of stdin is {code, fresh}: Playwright code, run with `page`, `problems`
// and `urls` in scope, in a new tab if `fresh`. It is answered with a line {value} or {error}.
const { execSync } = require("node:child_process");
const { createInterface } = require("node:readline");
const { chromium } = require("playwright-core");

const AsyncFunction = (async () => {}).constructor;

async function openPage(browser) {
    const page = await (await browser.newContext({ viewport: { width: 1280, height: 860 } })).newPage();
    const problems = [];
    const urls = [];
    page.setDefaultTimeout(1000 * process.argv[2]);
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("request", (request) => urls.push(request.url()));
    page.on("console", (message) => {
        if (message.type() === "error" && !message.text().startsWith("Failed to load")) problems.push(message.text());
    });
    return { page, problems, urls };
}

async function main() {
    const browser = await chromium.launch({
        executablePath: execSync("command -v chromium").toString().trim(),
        args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"],
    });
    let tab;
    for await (const line of createInterface({ input: process.stdin })) {
        const { fresh, code } = JSON.parse(line);
        if (fresh) {
            await tab?.page.context().close();
            tab = await openPage(browser);
        }
        const run = async () => ({ value: await new AsyncFunction(...Object.keys(tab), code)(...Object.values(tab)) });
        console.log(JSON.stringify(await run().catch((error) => ({ error: error.message }))));
    }
    await browser.close();
}

main();
