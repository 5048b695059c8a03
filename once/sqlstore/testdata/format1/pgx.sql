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
CREATE PROCEDURE once_lock(key bigint) LANGUAGE plpgsql AS $$ DECLARE unused text; BEGIN
	unused := pg_advisory_xact_lock(key);
END $$;
CREATE FUNCTION once_is(of_kind smallint, of_id bytea, guessed_used bigint, guessed_data bytea) RETURNS boolean
LANGUAGE plpgsql AS $$ DECLARE same boolean; BEGIN
	SELECT used = guessed_used AND data = guessed_data INTO same FROM once_records WHERE kind = of_kind AND id = of_id;
	RETURN CASE WHEN found THEN same ELSE guessed_data IS NULL END;
END $$;
CREATE PROCEDURE once_put(of_kind smallint, of_id bytea, new_used bigint, new_data bytea, existed boolean)
LANGUAGE plpgsql AS $$ BEGIN
	IF existed THEN
		UPDATE once_records SET used = new_used, data = new_data WHERE kind = of_kind AND id = of_id;
	END IF;
	IF NOT found THEN
		INSERT INTO once_records VALUES (of_kind, of_id, new_used, new_data);
	END IF;
END $$;
INSERT INTO once_records VALUES (1, '\x2325a8d40252d6ca16c078ac53b2e753', 1767225600000000, '\x00000001000000000000000400000029');
INSERT INTO once_records VALUES (2, '\x00000000000000000000000000000001', 1767225600000000, '\x00000001374708fff7719dd5979ec875d56cd22800000000000000059d121a113b059f2f00000000000000040000002a');
