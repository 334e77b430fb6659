// Usage: with_drizzle.js FILE FIRST LAST. Has drizzle-kit generate and apply a migration for each version of the
// schema, and writes after each. The last two are pushed instead, with no filter, and the last rebuilds a table.
const { execFileSync } = require("child_process");
const fs = require("fs");
const path = require("path");
const Database = require("better-sqlite3");

const [file, first, last] = process.argv.slice(2);

const history = [
    `name: text(), nick: text(), photo: blob(), age: integer()`,
    `name: text().unique(), photo: blob(), age: integer()`,
    `name: text().unique(), photo: blob(), age: real().notNull().default(0)`,
    `name: text().unique(), photo: blob(), age: real().notNull().default(0), city: text()`,
    `name: text(), photo: blob(), age: text().notNull().default(""), city: text()`,
];

function drizzleKit(...words) {
    const output = execFileSync("drizzle-kit", words, { encoding: "utf8" });
    if (/error/i.test(output)) {
        throw new Error(output);
    }
}

process.chdir(path.dirname(file));
if (!fs.existsSync("node_modules")) {
    fs.symlinkSync(process.env.NODE_PATH, "node_modules");
}
fs.writeFileSync("drizzle.config.json",
    JSON.stringify({ dialect: "sqlite", schema: "schema.js", out: "drizzle", dbCredentials: { url: file } }));

for (let step = Number(first); step <= Number(last); step++) {
    fs.writeFileSync("schema.js", `
        const { sqliteTable, text, blob, integer, real } = require("drizzle-orm/sqlite-core");
        exports.users = sqliteTable("users", { id: integer().primaryKey(), ${history[step - 1]} });
        exports.posts = sqliteTable("posts", { id: integer().primaryKey(), title: text() });`);
    if (step > 3) {
        drizzleKit("push", "--force");
    } else {
        drizzleKit("generate", "--name", `step_${step}`);
        drizzleKit("migrate");
    }
    new Database(file).exec(`
        INSERT INTO users (name, age) VALUES ('kept ${step}', 1), ('removed ${step}', 2);
        INSERT INTO posts (title) VALUES ('step ${step}');
        UPDATE users SET age = age + 1;
        DELETE FROM users WHERE name = 'removed ${step - 1}'`).close();
}
