// A headless browser: node browser.js chromium|firefox DEADLINE_SECONDS. Each line of stdin is [name, ...arguments]
// for one of `commands`, and is answered with a line {value} or {error}. Chromium is light, and Firefox is dark.
const { execSync } = require("node:child_process");
const { createInterface } = require("node:readline");
const { setTimeout: pause } = require("node:timers/promises");
const puppeteer = require("puppeteer-core");

const [name, deadline] = process.argv.slice(2);
const pathOf = (program) => execSync(`command -v ${program}`).toString().trim();

const BROWSERS = {
    chromium: () => ({
        executablePath: pathOf("chromium"),
        pipe: true,
        args: ["--no-sandbox", "--disable-gpu", "--disable-quic", "--disable-component-update"],
    }),
    firefox: () => ({
        browser: "firefox",
        executablePath: pathOf("firefox-esr"),
        extraPrefsFirefox: { "ui.systemUsesDarkTheme": 1, "dom.ipc.processPrelaunch.enabled": false },
    }),
};

let page;
const problems = [];

// These run in the page. While a dialog is open, nothing behind it can be used.
const textsOf = (selector) => [...document.querySelectorAll(selector)].filter((node) => node.checkVisibility()).map((node) => node.innerText ?? "");

function centerOf(selector, text) {
    const node = [...(document.querySelector("dialog[open]") ?? document).querySelectorAll(selector)].find((each) =>
        each.checkVisibility() && !each.ariaDisabled && (!text || (each.ariaLabel ?? each.innerText).replace("…", "").trim() === text));
    if (!node) return null;
    node.scrollIntoView({ block: "center" });
    const { x, y, width, height } = node.getBoundingClientRect();
    return [x + width / 2, y + height / 2];
}

// A page that is loading anew refuses to evaluate, which is one more reason to look again.
async function until(check, what) {
    for (const end = Date.now() + 1000 * deadline; Date.now() < end; await pause(50)) {
        const found = await check().catch(() => null);
        if (found) return found;
    }
    throw new Error(`${name} waited in vain for ${what}. The page says:\n${await page.evaluate(textsOf, "body")}`);
}

const matching = async (selector, text = "") => (await page.evaluate(textsOf, selector)).filter((each) => each.includes(text));
const point = (selector, text) => until(() => page.evaluate(centerOf, selector, text), `${selector} "${text ?? ""}" to click`);
const CONTROLS = "button, a, summary, label.choice";

const commands = {
    async open(url) {
        await commands.resize(1280, 860);
        await page.goto(url);
    },
    async close() {
        await page.evaluate(() => location.protocol === "http:" && sessionStorage.clear());
        await page.goto("about:blank");
        return problems.splice(0);
    },
    reload: () => page.reload().then(() => null),
    resize: (width, height) => page.setViewport({ width, height }),
    evaluate: (code) => page.evaluate(code),
    screenshot: (path, fullPage) => page.screenshot({ path, fullPage }).then(() => null),
    texts: matching,
    see: async (selector, text) => (await until(() => matching(selector, text).then((all) => all.length && all), `${selector} "${text ?? ""}"`))[0],
    gone: (selector, text) => until(async () => !(await matching(selector, text)).length, `${selector} "${text ?? ""}" to go`),
    click: async (text, within = "*") => page.mouse.click(...(await point(`${within} :is(${CONTROLS})`, text))),
    async double_click(text, milliseconds) {
        const at = await point(CONTROLS, text);
        await page.mouse.click(...at);
        await pause(milliseconds);
        await page.mouse.click(...at);
    },
    async fill(selector, text) {
        await point(selector);
        await page.$eval(selector, (node, wanted) => {
            node.focus();
            node.value = node.options ? [...node.options].find((option) => option.text.startsWith(wanted)).value : wanted;
            for (const type of ["input", "change"]) node.dispatchEvent(new Event(type, { bubbles: true }));
        }, text);
    },
    press: (key) => page.keyboard.press(key),
};

async function main() {
    const browser = await puppeteer.launch({ ...BROWSERS[name](), timeout: 1000 * deadline });
    [page] = await browser.pages();
    page.setDefaultTimeout(1000 * deadline);
    page.on("pageerror", (error) => problems.push(error.message));
    page.on("console", (message) => message.type() === "error" && !message.text().startsWith("Failed to load") && problems.push(message.text()));
    for await (const line of createInterface({ input: process.stdin })) {
        const [command, ...values] = JSON.parse(line);
        console.log(JSON.stringify(await commands[command](...values).then((value) => ({ value }), (error) => ({ error: error.message }))));
    }
    await browser.close();
}

main();
