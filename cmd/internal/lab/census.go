package lab

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// A census is what a reader would count in a run's capture.
type census struct {
	subject tally // the write under study, as the network counted it
	calls   int   // packets, of all calls

	// Of the write under study:
	packets  int
	lost     int // packets that reached no server
	doubled  int // copies that the network added, which have no packet
	late     int // packets after the run's end
	executed int // marks in the packets' comments
}

func takeCensus(messages []passage, subject *tally) census {
	c := census{subject: *subject}
	for _, m := range messages {
		if m.Call == nil {
			continue
		}
		c.calls++
		if m.tally != subject {
			continue
		}
		c.packets++
		c.executed += strings.Count(string(m.Outcome), string(oncrpc.Executed))
		switch copies := delivered(m.Outcome); {
		case m.late:
			c.late++
		case copies == 0:
			c.lost++
		default:
			c.doubled += copies - 1
		}
	}
	return c
}

// String says which write a card counts, and accounts for any difference
// between those counts and the capture's.
func (c census) String() string {
	write := c.subject.write
	whose := write.client
	if whose == clientLane {
		whose = "the client"
	}
	sentences := []string{fmt.Sprintf("The counts are of %s's %s: %d of the capture's %s.",
		whose, write.label, c.packets, english.Plural(c.calls, "call", ""))}
	add := func(n int, format string) {
		if n > 0 {
			sentences = append(sentences, fmt.Sprintf(format, english.Plural(n, "copy", "copies")))
		}
	}
	add(c.lost, "The network lost %s on the way to the server.")
	add(c.doubled, "The network added %s, which the capture notes only in a comment.")
	add(c.late, "The counts leave out %s sent after the run's end.")
	add(c.executed-c.subject.executed-c.subject.declined, "The capture also marks as executed %s whose reply never left the server during the run.")
	return strings.Join(sentences, " ")
}
