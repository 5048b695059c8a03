package cluster

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// raftLogger passes all that Raft says to log at the debug level. It calls every
// lost connection an error, and the node tells in its own words of what matters.
func raftLogger(log *slog.Logger) hclog.Logger {
	logger := hclog.NewInterceptLogger(&hclog.LoggerOptions{Level: hclog.Off, Output: io.Discard})
	logger.RegisterSink(debugSink{log})
	return logger
}

type debugSink struct{ log *slog.Logger }

func (s debugSink) Accept(_ string, _ hclog.Level, message string, args ...any) {
	if !s.log.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	texts := make([]any, len(args))
	for i, arg := range args {
		if format, ok := arg.(hclog.Format); ok {
			arg = fmt.Sprintf(format[0].(string), format[1:]...)
		}
		texts[i] = fmt.Sprint(arg)
	}
	s.log.Debug("raft: "+message, texts...)
}
