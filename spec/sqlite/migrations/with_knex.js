// Usage: with_knex.js FILE FIRST LAST. Migrates up to LAST, and writes after each migration.
const [filename, first, last] = process.argv.slice(2);
const knex = require("knex")({ client: "better-sqlite3", connection: { filename }, useNullAsDefault: true });

const history = [
    (schema) => schema
        .createTable("users", (t) => {
            t.increments();
            t.string("name").unique();
            t.text("nick");
            t.binary("photo");
            t.integer("age");
        })
        .createTable("posts", (t) => {
            t.increments();
            t.integer("user_id").references("users.id").onDelete("SET NULL");
            t.text("title");
        }),
    (schema) => schema.alterTable("users", (t) => {
        t.text("city").defaultTo("Oslo");
        t.renameColumn("nick", "alias");
    }),
    (schema) => schema.alterTable("users", (t) => t.dropColumn("alias")),
    (schema) => schema.alterTable("users", (t) => t.float("age").notNullable().defaultTo(0).alter()),
    (schema) => schema.alterTable("posts", (t) => t.dropForeign("user_id")).renameTable("posts", "articles"),
];

const migrationSource = {
    getMigrations: async () => Object.keys(history),
    getMigrationName: String,
    getMigration: async (index) => ({ up: (db) => history[index](db.schema), down: async () => {} }),
};

(async () => {
    for (let step = Number(first); step <= Number(last); step++) {
        await knex.migrate.up({ migrationSource });
        await knex("users").insert([{ name: `kept ${step}`, age: 1 }, { name: `removed ${step}`, age: 2 }]);
        await knex(step < 5 ? "posts" : "articles").insert({ user_id: 1, title: `step ${step}` });
        await knex("users").increment("age");
        await knex("users").where({ name: `removed ${step - 1}` }).del();
    }
    await knex.destroy();
})();
