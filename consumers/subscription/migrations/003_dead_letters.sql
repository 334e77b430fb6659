-- The events that failed alone, and the later changes of their rows.
CREATE TABLE subscription_letters (
    subscription TEXT NOT NULL,
    number INTEGER NOT NULL,
    record BLOB NOT NULL,   -- letter_store.c has the layout
    checksum INTEGER NOT NULL,
    PRIMARY KEY (subscription, number)
);
