package main

import (
	"errors"

	"github.com/spf13/pflag"
)

func addStoredCacheFlag(flags *pflag.FlagSet) {
	flags.Bool("drc-store", false, "keep the cache with the data, so that a stock client's write runs once across a crash or a failover; needs --data")
}

// configureStoredCache moves the cache that the other flags describe into the store.
func (s *serve) configureStoredCache(flags *pflag.FlagSet) error {
	stored, err := flags.GetBool("drc-store")
	switch {
	case !stored:
		return err
	case s.store.Dir == "":
		return errors.New("--drc-store needs --data DIR: without it, a restart loses the writes as well as their replies")
	case s.store.Cache == nil:
		return errors.New("--drc-entries 0 turns off the cache that --drc-store keeps; leave out one of them")
	}
	s.store.Cache = nil
	s.store.StoredCache = &s.cache
	return nil
}
