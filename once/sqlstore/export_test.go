package sqlstore

// SweepStatements has the statement that sweeps, by the driver's name.
var SweepStatements = map[string]string{"sqlite": sqliteSweep, "pgx": postgresSweep}
