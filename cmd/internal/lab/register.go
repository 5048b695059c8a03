package lab

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/cmd/internal/history"
)

// A versioned value is kept by each replica as a log, such as "1:old 2:new ".
// Its value is the first with the highest version, so one APPEND is an atomic
// "take this if it is newer".
type versioned struct {
	version int
	value   string
}

func (v versioned) entry() string { return fmt.Sprintf("%d:%s ", v.version, v.value) }

func newest(log string) (v versioned) {
	for entry := range strings.FieldsSeq(log) {
		number, value, _ := strings.Cut(entry, ":")
		if version, _ := strconv.Atoi(number); version > v.version {
			v = versioned{version, value}
		}
	}
	return v
}

// A register is one value on several servers, numbered from 1. The run's
// history holds its reads and writes, not the calls that they are made of.
type register struct {
	run     *run
	servers []string
	parties int
}

// register starts n servers. The first three hold "old", at version 1.
func (r *run) register(n int) *register {
	g := &register{run: r}
	for i := range n {
		g.servers = append(g.servers, r.usualServer(fmt.Sprint("s", i+1)))
	}
	r.net.offstage(func() { g.party("founder").write(versioned{1, "old"}, 1, 2, 3) })
	r.net.banner(`s1, s2 and s3 hold "old", at version 1`)
	return g
}

// A party reads or writes the register.
type party struct {
	run      *run
	id       int
	name     string
	replicas map[int]*client
}

func (g *register) party(name string) *party {
	g.parties++
	p := &party{run: g.run, id: g.parties, name: name, replicas: map[int]*client{}}
	for i, address := range g.servers {
		p.replicas[i+1] = g.run.client(name, address)
		p.replicas[i+1].unrecorded = true
	}
	return p
}

// query returns the newest value among the servers, and those that lack it.
func (p *party) query(servers ...int) (v versioned, behind []int) {
	held := map[int]versioned{}
	for _, s := range servers {
		held[s] = newest(p.replicas[s].do(get("k")).Result)
		if held[s].version > v.version {
			v = held[s]
		}
	}
	return v, slices.DeleteFunc(slices.Clone(servers), func(s int) bool { return held[s].version == v.version })
}

func (p *party) store(v versioned, servers ...int) {
	for _, s := range servers {
		p.replicas[s].do(appendTo("k", v.entry()))
	}
}

func (p *party) begin(op history.Op) history.Op {
	op.Client = p.id
	return p.run.recorder.Begin(op)
}

func (p *party) write(v versioned, quorum ...int) {
	op := p.begin(put("k", v.value))
	p.store(v, quorum...)
	p.run.recorder.End(op)
}

// dieWhileStoring loses v on its way to the servers, and leaves op unanswered.
func (p *party) dieWhileStoring(op history.Op, v versioned, servers ...int) {
	for _, s := range servers {
		p.replicas[s].lose(appendTo("k", v.entry()))
	}
	p.run.net.note(p.name, "dies")
	op.Status = history.StatusUnknown
	p.run.recorder.End(op)
}

// read returns the newest value in a quorum. With writeBack, it first makes
// sure that the whole quorum has it.
func (p *party) read(writeBack bool, quorum ...int) string {
	op := p.begin(get("k"))
	v, behind := p.query(quorum...)
	if writeBack {
		p.store(v, behind...)
	}
	op.Result = v.value
	if v.version == 0 {
		op.Status = history.StatusNoEnt
	}
	p.run.recorder.End(op)
	p.run.net.noteReply(op, p.name, "returns %s", brief(v.value))
	return brief(v.value)
}

// majorities returns the servers, in the order in which they answer, that it
// takes to hear from most of each membership.
func majorities(answering []int, memberships ...[]int) (quorum []int) {
	for _, members := range memberships {
		heard := slices.DeleteFunc(slices.Clone(answering), func(s int) bool { return !slices.Contains(members, s) })
		quorum = append(quorum, heard[:len(members)/2+1]...)
	}
	slices.Sort(quorum)
	return slices.Compact(quorum)
}
