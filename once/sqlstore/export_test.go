package sqlstore

func (s *Store) SweepStatement() string { return s.dialect.sweep }
