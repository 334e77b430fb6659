CREATE TABLE plain (id INTEGER PRIMARY KEY, name TEXT, price REAL);

CREATE TABLE indexed (tenant TEXT COLLATE NOCASE, id INT, email TEXT, deleted INT, PRIMARY KEY (tenant, id)) WITHOUT ROWID;
CREATE UNIQUE INDEX one_email ON indexed (lower(email)) WHERE NOT deleted;

CREATE TABLE tree (id INTEGER PRIMARY KEY, parent REFERENCES tree ON DELETE CASCADE, name, UNIQUE (parent, name));
