package trace

import (
	"encoding/json"
	"net/netip"
	"time"

	"github.com/hapax-rpc/hapax/cmd/internal/dynamic"
	"github.com/hapax-rpc/hapax/internal/wire"
)

const (
	maxDecoded      = 4 << 10 // bytes in arguments or results that are decoded
	maxDecodedTotal = 8 << 20 // bytes of JSON in a report
	replyLogSize    = 4 << 20

	maxComments    = 1024
	maxCommentSize = 200
)

// A describer turns what little is remembered of a call into a report's terms.
type describer struct {
	began    int64
	comments comments
	replies  replyLog
	decoded  int
}

func (d *describer) message(seen sighting, tcp bool, client netip.AddrPort) Message {
	m := Message{Frame: seen.frame, Time: time.Duration(seen.at - d.began).Seconds(), Transport: "udp", Client: client}
	if tcp {
		m.Transport = "tcp"
	}
	if seen.comment > 0 {
		m.Comment = d.comments.texts[seen.comment-1]
	}
	return m
}

func (d *describer) firstCopy(c *call, client netip.Addr) Message {
	return d.message(c.sent, c.tcp, netip.AddrPortFrom(client, c.port))
}

func (d *describer) firstReply(c *call, client netip.Addr) Message {
	m := d.message(c.reply.sighting, c.tcp, netip.AddrPortFrom(client, c.reply.port))
	if h, err := wire.ParseReply(d.replies.get(c.reply.kept, int(c.reply.size))); err == nil {
		return d.reply(c, m, &h)
	}
	return m
}

func (d *describer) reply(c *call, m Message, h *wire.Reply) Message {
	m.Status = status(h)
	if d.decoded < maxDecodedTotal {
		m.Result = decodeResult(c, h)
		d.decoded += len(m.Result)
	}
	return m
}

func (d *describer) arguments(proc *procedure, h *wire.Call) []json.RawMessage {
	if d.decoded >= maxDecodedTotal {
		return nil
	}
	args := decodeArguments(proc, h)
	for _, arg := range args {
		d.decoded += len(arg)
	}
	return args
}

// decodeArguments and decodeResult return nil for what they cannot decode.
func decodeArguments(proc *procedure, h *wire.Call) []json.RawMessage {
	body, clear := unwrap(h.Args, gssService(h.Cred))
	if proc.spec == nil || !clear || len(body) > maxDecoded {
		return nil
	}
	args, _ := dynamic.Args(proc.spec, body)
	return args
}

func decodeResult(c *call, h *wire.Reply) json.RawMessage {
	body, clear := unwrap(h.Results, c.service)
	if c.proc.spec == nil || !clear || !h.OK() || len(body) == 0 || len(body) > maxDecoded {
		return nil
	}
	result, _ := dynamic.Result(c.proc.spec, body)
	return result
}

// A replyLog holds the latest small replies, for when one turns out to be the
// first of several. A place in it counts the bytes written before.
type replyLog struct {
	ring []byte
	end  int64
}

// keep returns the place of reply, or -1.
func (l *replyLog) keep(reply []byte) int64 {
	if len(reply) > maxDecoded {
		return -1
	}
	place := l.end
	// The ring grows on its first lap, and when the last reply of a lap runs over.
	n := copy(l.ring[place%replyLogSize:], reply)
	l.ring = append(l.ring, reply[n:]...)
	l.end += int64(len(reply))
	return place
}

func (l *replyLog) get(place int64, size int) []byte {
	if place < 0 || l.end-place > replyLogSize {
		return nil
	}
	return l.ring[place%replyLogSize:][:size]
}

// A comment is the number of a packet's comment, or 0.
type comment uint16

type comments struct {
	texts   []string
	numbers map[string]comment
}

func (c *comments) number(text string) comment {
	if text == "" || len(text) > maxCommentSize {
		return 0
	}
	if c.numbers[text] == 0 && len(c.texts) < maxComments {
		c.texts = append(c.texts, text)
		c.numbers[text] = comment(len(c.texts))
	}
	return c.numbers[text]
}
