// Package label gives the words that the metrics and the call log use for a call.
package label

import (
	"errors"
	"maps"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// Merge returns one table of all the procedures' names.
func Merge(tables []map[oncrpc.Proc]string) map[oncrpc.Proc]string {
	names := map[oncrpc.Proc]string{}
	for _, table := range tables {
		maps.Copy(names, table)
	}
	return names
}

// Status returns "none" if there was no reply, and otherwise the reply's RPC
// status. In place of SUCCESS it returns what own says, if own says anything.
func Status(e *oncrpc.Exchange, own func(*oncrpc.Exchange) string) string {
	if refusal, ok := errors.AsType[*oncrpc.Error](e.Err); ok {
		return refusal.Status.String()
	}
	if e.Reply == nil {
		return "none"
	}
	if own != nil {
		if status := own(e); status != "" {
			return status
		}
	}
	return "SUCCESS"
}

// Outcome returns the outcome's first word, and so leaves out the status that follows "refused".
func Outcome(e *oncrpc.Exchange) string {
	word, _, _ := strings.Cut(string(e.Outcome), " ")
	return word
}
