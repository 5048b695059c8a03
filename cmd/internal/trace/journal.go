package trace

import (
	"slices"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	journalSize = 4 << 20

	maxComments    = 1024
	maxCommentSize = 200
)

// A journal holds the starts of the latest arguments and replies, for when a
// call turns out to be slow or to be retried.
type journal struct {
	ring []byte
	end  int64 // how many bytes were ever written
}

// An excerpt is a place in the journal and a size, in one word. The zero excerpt is none.
type excerpt uint64

const excerptSizeBits = 13 // for up to maxDecoded

// keep stores up to limit bytes of b.
func (j *journal) keep(b []byte, limit int) excerpt {
	if len(b) > limit {
		b = b[:min(limit, keyedArguments)] // too little to decode, but enough for a status or a name
	}
	place := j.end
	if j.ring == nil {
		j.ring = make([]byte, journalSize+maxDecoded) // the last excerpt of a lap may run over
	}
	copy(j.ring[place%journalSize:], b)
	j.end += int64(len(b))
	return excerpt(place<<excerptSizeBits | int64(len(b)))
}

// get returns nil for what has been overwritten.
func (j *journal) get(e excerpt) []byte {
	place, size := int64(e>>excerptSizeBits), e&(1<<excerptSizeBits-1)
	if size == 0 || j.end-place > journalSize {
		return nil
	}
	return j.ring[place%journalSize:][:size]
}

// A comment is the number of a packet's comment, or 0.
type comment uint16

type comments struct {
	texts   []string
	numbers map[string]comment
}

func (c *comments) number(text []byte) comment {
	if len(text) == 0 || len(text) > maxCommentSize {
		return 0
	}
	number := c.numbers[string(text)]
	if number == 0 && len(c.texts) < maxComments {
		c.texts = append(c.texts, string(text))
		number = comment(len(c.texts))
		c.numbers[string(text)] = number
	}
	return number
}

func (c *comments) text(number comment) string {
	if number == 0 {
		return ""
	}
	return c.texts[number-1]
}

func (c *comments) says(number comment, outcome oncrpc.Outcome) bool {
	return number != 0 && commentSays(c.text(number), outcome)
}

// commentSays reads the comments of hapax's own captures, which are lists of outcomes.
func commentSays(text string, outcome oncrpc.Outcome) bool {
	return slices.Contains(strings.Split(text, ", "), string(outcome))
}
