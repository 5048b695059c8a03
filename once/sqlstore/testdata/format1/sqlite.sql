-- Version 1 of the tables, with two records of format 1. Every later release must open this: never change it.
CREATE TABLE once_version (version integer PRIMARY KEY);
INSERT INTO once_version VALUES (1);
CREATE TABLE once_records (
	kind integer NOT NULL,
	id   blob    NOT NULL,
	used integer NOT NULL, -- microseconds since 1970
	data blob    NOT NULL,
	PRIMARY KEY (kind, id)
) WITHOUT ROWID;
CREATE INDEX once_records_by_age ON once_records (kind, used);
CREATE TABLE once_usage (kind integer PRIMARY KEY, records integer NOT NULL, bytes integer NOT NULL);
CREATE TRIGGER once_count_insert AFTER INSERT ON once_records BEGIN
	INSERT INTO once_usage VALUES (new.kind, 1, length(new.data))
	ON CONFLICT (kind) DO UPDATE SET records = records + 1, bytes = bytes + excluded.bytes;
END;
CREATE TRIGGER once_count_update AFTER UPDATE ON once_records WHEN length(new.data) <> length(old.data) BEGIN
	UPDATE once_usage SET bytes = bytes + length(new.data) - length(old.data) WHERE kind = new.kind;
END;
CREATE TRIGGER once_count_delete AFTER DELETE ON once_records BEGIN
	UPDATE once_usage SET records = records - 1, bytes = bytes - length(old.data) WHERE kind = old.kind;
END;
INSERT INTO once_records VALUES (1, x'2325a8d40252d6ca16c078ac53b2e753', 1767225600000000, x'00000001000000000000000400000029');
INSERT INTO once_records VALUES (2, x'00000000000000000000000000000001', 1767225600000000, x'00000001374708fff7719dd5979ec875d56cd22800000000000000059d121a113b059f2f00000000000000040000002a');
