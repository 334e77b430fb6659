-- A table that joins is looked up among all that the journal has ever had.
CREATE INDEX relations_by_name ON relations (name);
