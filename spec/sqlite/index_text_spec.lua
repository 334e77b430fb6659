local fixture = require("spec.feed.fixture")

describe("a unique index on a column called desc", function()
    it("lets writes through, and shows the row that a REPLACE removes", function()
        local shop = fixture.start({ tables = [[CREATE TABLE posts (id INTEGER PRIMARY KEY, n, desc);
            CREATE UNIQUE INDEX one ON posts (n + desc DESC) WHERE n < desc;]] })
        shop:sql("INSERT INTO posts VALUES (1, 1, 4); REPLACE INTO posts VALUES (2, 2, 3)")
        assert.equal("items.create posts 1, items.delete posts 1, items.create posts 2",
            fixture.summary(shop.api:events(3)))
    end)
end)
