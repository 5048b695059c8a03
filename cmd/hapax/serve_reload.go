package main

import (
	"os"
	"os/signal"
	"syscall"
)

// A reloader reads one thing from its files again.
type reloader struct {
	what   string
	reload func() error
}

// onReload has reload run at every SIGHUP. Call it before the server starts to serve.
// A reload that fails must leave the old state in use.
func (s *serve) onReload(what string, reload func() error) {
	s.reloaders = append(s.reloaders, reloader{what, reload})
}

// catchHangups keeps SIGHUP from ending the process. One that comes while the server
// starts waits in the channel.
func catchHangups() <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

// reloadAt runs the reloaders at each signal, until stop is closed. It has a goroutine
// of its own, so that a file that hangs cannot keep the server from stopping.
func (s *serve) reloadAt(hangups <-chan os.Signal, stop <-chan struct{}) {
	for {
		select {
		case <-hangups:
			s.reload()
		case <-stop:
			return
		}
	}
}

func (s *serve) reload() {
	if len(s.reloaders) == 0 {
		s.log.Info("SIGHUP: there is nothing to reload")
	}
	for _, r := range s.reloaders {
		if err := r.reload(); err != nil {
			s.log.Error("cannot reload, and going on as before", "what", r.what, "error", err)
		} else {
			s.log.Info("reloaded", "what", r.what)
		}
	}
}
