// Package audit finds out, from outside, what a server's duplicate-request cache does.
//
// It rests on one kind of call, a write: its first run under a fresh name gets one reply,
// and every later run gets another. A second call under the same XID was replayed if it
// gets the first call's reply, and otherwise it ran. docs/audit.md has the method in full.
package audit

// An audit, in order:
//
//  1. The target prepares its place on the server (kv.go, nfs3.go, spec.go).
//  2. calibrate makes sure that a second run can be told from a replay.
//  3. Each check plants a trial's first call, and asks with its second (checks.go).
//  4. The capacity is measured (capacity.go), and then the lifetime (lifetime.go).
//  5. The target removes what it wrote, whatever has happened before.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hapax-rpc/hapax/oncrpc"
)

// Config says whom an audit calls, and how far it goes.
type Config struct {
	Network, Address string // "tcp" or "udp", and HOST:PORT

	// Dialer gives the credentials: Cred, NewAuth, TLS, AllowNoALPN and ReservedPort.
	Dialer oncrpc.Dialer

	Timeout  time.Duration // the longest wait for one reply
	MaxCalls int           // the most later calls in one probe of the capacity
	MaxWait  time.Duration // the longest silence in one probe of the lifetime

	Doing func(step string) // is told of each step as it begins
	Found func(Finding)     // is told of each finding as it is made
}

// A Target is a program, and the writes that an audit may make to it.
type Target interface {
	// Notice says what the audit will write.
	Notice() string
	// Proc returns the procedure of the writes.
	Proc() oncrpc.Proc

	open(ctx context.Context, s *socket) error
	// write returns a call whose second run gets another reply than its first.
	write(name string) (call, error)
	// accepted returns an error if the results of a first run say that it did nothing.
	accepted(results []byte) error
	// filler returns the nth of many calls of the writes' procedure, which leave little behind.
	filler(n int) (call, error)
	// twoProcedures returns a trial whose calls differ in their procedure alone.
	twoProcedures(name string) (trial, error)
	// close removes what was written. Its error says what is left.
	close(ctx context.Context, s *socket) error
}

// Errors that end an audit.
var (
	// ErrNoReply means that the server has stopped answering, or never began.
	ErrNoReply = errors.New("no reply")
	// ErrIndistinct means that the target's write does not show whether it ran.
	ErrIndistinct = errors.New("a second run of the call gets the same reply as the first, so a replay cannot be told from it")
)

// An untested error ends one check, and gives the reason.
type untested string

func (u untested) Error() string { return string(u) }

const (
	// settleTime is the pause between a reply and the second call. Ganesha ignores some
	// copies that come sooner, and a reply that the network has doubled is gone by then.
	settleTime = 100 * time.Millisecond
	// lastTry is the timeout for cleaning up on a server that has stopped answering.
	lastTry = 2 * time.Second
	// window is how many fillers, or calls that clean up, are in flight at once.
	window = 16
)

// An auditor is one audit under way.
type auditor struct {
	Config
	target  Target
	server  *server
	home    *socket // the client that makes all calls but those that need another port
	report  *Report
	names   int // how many names have been used
	fillers int // how many fillers have been sent
	holds   int // the cache is known to outlast this many later calls
}

// Run audits a server. If it ends early, the report holds what was learnt until then.
func Run(ctx context.Context, config Config, target Target) (*Report, error) {
	a := &auditor{Config: config, target: target, server: newServer(config, target.Proc()), report: new(Report)}
	a.home = a.server.newSocket()
	defer a.home.close()

	err := a.examine(ctx)
	if ctx.Err() != nil && err != nil {
		err = ctx.Err()
	}
	a.report.finish(err)

	a.Doing("cleaning up")
	if errors.Is(err, ErrNoReply) {
		a.server.timeout = min(a.Timeout, lastTry)
	}
	a.report.Left = target.close(context.WithoutCancel(ctx), a.home)
	return a.report, err
}

func (a *auditor) examine(ctx context.Context) error {
	a.Doing("preparing")
	if err := a.target.open(ctx, a.home); err != nil {
		return err
	}
	if err := a.calibrate(ctx); err != nil {
		return err
	}
	for _, step := range steps {
		a.Doing(step.name)
		finding, err := step.run(a, ctx)
		if reason, ok := errors.AsType[untested](err); ok {
			finding = Finding{Verdict: Untested, Reason: string(reason)}
		} else if refusal, ok := errors.AsType[*oncrpc.Error](err); ok {
			finding = Finding{Verdict: Untested, Reason: fmt.Sprintf("the server refused one of its calls (%v)", refusal)}
		} else if err != nil {
			return err
		}
		finding.Name = step.name
		a.report.add(finding)
		a.Found(finding)
	}
	return nil
}

func (a *auditor) calibrate(ctx context.Context) error {
	m, err := a.plant(ctx, a.home, a.sameCall)
	if err != nil {
		return err
	}
	a.report.Began = true
	again, err := a.home.call(ctx, m.first)
	if err == nil && bytes.Equal(again, m.reply) {
		return ErrIndistinct
	}
	return err
}

// A trial is two calls that are to share an XID.
type trial struct {
	setup         []call // made beforehand, each under an XID of its own
	first, second call
}

// A marker is a trial whose first call has been answered, so that a cache should hold its reply.
type marker struct {
	trial
	xid      uint32
	reply    []byte
	sent     time.Time
	answered time.Time
	asked    time.Time // when the second call was answered
}

// plant makes the first call of a trial. It never sends that call twice, because the reply
// might then be that of a second run. If no reply comes, it begins again with a fresh name.
func (a *auditor) plant(ctx context.Context, s *socket, newTrial func(name string) (trial, error)) (*marker, error) {
	for wait := a.server.patience(); ; wait = min(2*wait, a.Timeout) {
		t, err := newTrial(a.freshName())
		if err != nil {
			return nil, err
		}
		for _, c := range t.setup {
			if _, err := s.call(ctx, c); err != nil {
				return nil, err
			}
		}
		m := &marker{trial: t, xid: a.server.nextXID(), sent: time.Now()}
		replies, err := s.exchange(ctx, t.first, m.xid, plan{copies: 1, wait: wait})
		if errors.Is(err, errUnanswered) && wait < a.Timeout {
			continue
		} else if err != nil {
			return nil, err
		}
		m.reply = replies[0]
		m.answered = time.Now()
		return m, a.target.accepted(m.reply)
	}
}

// ask sends a marker's second call under its XID, and reports whether the reply is a replay.
func (a *auditor) ask(ctx context.Context, s *socket, m *marker) (replayed bool, err error) {
	if err := sleep(ctx, time.Until(m.answered.Add(settleTime))); err != nil {
		return false, err
	}
	reply, err := s.callAs(ctx, m.second, m.xid)
	m.asked = time.Now()
	if errors.Is(err, errUnanswered) {
		if _, err := s.call(ctx, m.first); err == nil {
			return false, untested("the server ignores the second call, but answers others")
		}
	}
	return bytes.Equal(reply, m.reply), err
}

// freshName returns a number. Trials add only letters to it, so no two trials share a name.
func (a *auditor) freshName() string {
	a.names++
	return strconv.Itoa(a.names)
}

// randomID tells this audit's names from all others.
func randomID() string {
	id := make([]byte, 8)
	for i := range id {
		id[i] = 'a' + rand.N[byte](26)
	}
	return string(id)
}

// inParallel calls do for 0 to n-1, a window at a time, until one call fails.
func inParallel(ctx context.Context, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	for range min(n, window) {
		group.Go(func() error {
			for {
				i := int(taken.Add(1)) - 1
				if i >= n {
					return nil
				}
				if err := do(ctx, i); err != nil {
					return err
				}
			}
		})
	}
	return group.Wait()
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
