-- Version 1 of the tables, with two records of format 1. Every later release must open this: never change it.
CREATE TABLE once_version (version integer PRIMARY KEY);
INSERT INTO once_version VALUES (1);
CREATE TABLE once_records (
	kind smallint NOT NULL,
	id   bytea    NOT NULL,
	used bigint   NOT NULL, -- microseconds since 1970
	data bytea    NOT NULL,
	PRIMARY KEY (id, kind)
);
CREATE INDEX once_records_by_age ON once_records ((kind + 0), used);
CREATE TABLE once_usage (kind smallint NOT NULL, records bigint NOT NULL, bytes bigint NOT NULL);
ALTER TABLE once_usage REPLICA IDENTITY FULL;
CREATE FUNCTION once_count() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
	INSERT INTO once_usage VALUES (
		coalesce(new.kind, old.kind),
		CASE tg_op WHEN 'INSERT' THEN 1 WHEN 'DELETE' THEN -1 ELSE 0 END,
		coalesce(length(new.data), 0) - coalesce(length(old.data), 0));
	RETURN NULL;
END $$;
CREATE TRIGGER once_count AFTER INSERT OR DELETE ON once_records
	FOR EACH ROW EXECUTE FUNCTION once_count();
CREATE TRIGGER once_count_update AFTER UPDATE ON once_records
	FOR EACH ROW WHEN (length(new.data) <> length(old.data)) EXECUTE FUNCTION once_count();
CREATE FUNCTION once_lock_and_read(of_kind smallint, of_id bytea) RETURNS SETOF once_records
LANGUAGE plpgsql AS $$ BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended(encode(of_id, 'hex'), of_kind));
	RETURN QUERY SELECT * FROM once_records WHERE kind = of_kind AND id = of_id;
END $$;
INSERT INTO once_records VALUES (1, '\x2325a8d40252d6ca16c078ac53b2e753', 1767225600000000, '\x00000001000000000000000400000029');
INSERT INTO once_records VALUES (2, '\x00000000000000000000000000000001', 1767225600000000, '\x00000001374708fff7719dd5979ec875d56cd22800000000000000059d121a113b059f2f00000000000000040000002a');
