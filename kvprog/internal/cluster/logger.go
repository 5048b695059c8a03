package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
)

// raftLogger passes on what Raft says at the debug level, since it calls every lost
// connection an error. Only trouble with a snapshot has no other way to be seen.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	logger.RegisterSink(logSink{log})
	return logger
}

type logSink struct{ log *slog.Logger }

func (s logSink) Accept(_ string, raftLevel hclog.Level, message string, args ...any) {
	level := slog.LevelDebug
	if raftLevel == hclog.Error && strings.Contains(message, "snapshot") && !slices.ContainsFunc(args, isBadSnapshot) {
		level = slog.LevelWarn
	}
	if !s.log.Enabled(context.Background(), level) {
		return
	}
	texts := make([]any, len(args))
	for i, arg := range args {
		if format, ok := arg.(hclog.Format); ok {
			arg = fmt.Sprintf(format[0].(string), format[1:]...)
		}
		texts[i] = fmt.Sprint(arg)
	}
	s.log.Log(context.Background(), level, "raft: "+message, texts...)
}

// isBadSnapshot picks out an error that Raft repeats many times a second, and boundLog reports once.
func isBadSnapshot(arg any) bool {
	err, _ := arg.(error)
	return errors.Is(err, raftlog.ErrBadSnapshot)
}
