package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hapax-rpc/hapax/internal/sockerr"
	"github.com/hapax-rpc/hapax/oncrpc"
)

// The names of the findings.
const (
	checkCopy           = "copy"
	checkRunning        = "running"
	checkReconnect      = "reconnect"
	checkNewPort        = "new-port"
	checkOtherArguments = "other-arguments"
	checkSwappedWords   = "swapped-words"
	checkOtherTail      = "other-tail"
	checkOtherProcedure = "other-procedure"
	checkOtherUser      = "other-user"
	measureCapacity     = "capacity"
	measureLifetime     = "lifetime"
)

var steps = []struct {
	name string
	run  func(*auditor, context.Context) (Finding, error)
}{
	{checkCopy, (*auditor).copy},
	{checkRunning, (*auditor).running},
	{checkReconnect, (*auditor).reconnect},
	{checkNewPort, (*auditor).newPort},
	{checkOtherArguments, (*auditor).otherArguments},
	{checkSwappedWords, (*auditor).swappedWords},
	{checkOtherTail, (*auditor).otherTail},
	{checkOtherProcedure, (*auditor).otherProcedure},
	{checkOtherUser, (*auditor).otherUser},
	{measureCapacity, (*auditor).capacity},
	{measureLifetime, (*auditor).lifetime},
}

const (
	// head is how many bytes of arguments Linux and Ganesha put in their checksums.
	head = 256

	// A burst is this many copies of a call, sent with no wait for a reply.
	burstCopies = 3
	// The check "running" is a race unless the call is slow, so it sends several bursts.
	minBursts    = 3
	maxBursts    = 20
	maxBurstTime = time.Second
)

func (a *auditor) sameCall(name string) (trial, error) {
	c, err := a.target.write(name)
	return trial{first: c, second: c}, err
}

func (a *auditor) copy(ctx context.Context) (Finding, error) { return a.try(ctx, a.sameCall) }

// try plants a trial, and asks from the same socket.
func (a *auditor) try(ctx context.Context, newTrial func(name string) (trial, error)) (Finding, error) {
	m, err := a.plant(ctx, a.home, newTrial)
	if err != nil {
		return Finding{}, err
	}
	return a.judge(ctx, a.home, m)
}

// judge asks from s. It believes in a replay only if a true run of the second call gets another reply.
func (a *auditor) judge(ctx context.Context, s *socket, m *marker) (Finding, error) {
	replayed, err := a.ask(ctx, s, m)
	if err != nil || !replayed {
		return Finding{Verdict: Ran}, err
	}
	control, err := a.home.call(ctx, m.second)
	if _, refused := errors.AsType[*oncrpc.Error](err); err != nil && !refused {
		return Finding{}, err
	}
	if err == nil && bytes.Equal(control, m.reply) {
		return Finding{}, untested("both calls get the same reply even when both run")
	}
	return Finding{Verdict: Replayed}, nil
}

func (a *auditor) running(ctx context.Context) (Finding, error) {
	finding := Finding{Verdict: Replayed, Replies: burstCopies}
	began := time.Now()
	for burst := range maxBursts {
		c, err := a.target.write(a.freshName())
		if err != nil {
			return Finding{}, err
		}
		xid := a.server.nextXID()
		replies, err := a.home.exchange(ctx, c, xid, plan{copies: burstCopies, wait: a.Timeout})
		if errors.Is(err, errUnanswered) {
			if _, err := a.home.call(ctx, c); err == nil {
				return Finding{}, untested("the server answered none of three copies, but answers other calls")
			}
		}
		if err != nil {
			return Finding{}, err
		}
		finding.Replies = min(finding.Replies, len(replies))
		for _, reply := range replies[1:] {
			if !bytes.Equal(reply, replies[0]) {
				finding.Verdict = Ran
				return finding, nil
			}
		}
		if burst+1 >= minBursts && time.Since(began) > maxBurstTime {
			break
		}
	}
	return finding, nil
}

func (a *auditor) reconnect(ctx context.Context) (Finding, error) {
	m, err := a.plant(ctx, a.home, a.sameCall)
	if err != nil {
		return Finding{}, err
	}
	a.home.hangUp()
	finding, err := a.judge(ctx, a.home, m)
	if sockerr.IsPortTaken(err) {
		a.home.port = 0
		err = untested("this host would not dial from the same port again")
	}
	return finding, err
}

func (a *auditor) newPort(ctx context.Context) (Finding, error) {
	m, err := a.plant(ctx, a.home, a.sameCall)
	if err != nil {
		return Finding{}, err
	}
	other := a.server.newSocket()
	defer other.close()
	return a.judge(ctx, other, m)
}

// twoNames returns a trial of two writes, and the offset at which their arguments first
// differ. The second write is run beforehand, so that its reply is not that of a first run.
func (a *auditor) twoNames(firstName, secondName string) (t trial, offset int, err error) {
	t.first, err = a.target.write(firstName)
	if err == nil {
		t.second, err = a.target.write(secondName)
	}
	switch {
	case err != nil:
		return t, 0, untested(fmt.Sprintf("it needs a longer name than the call can take (%v)", err))
	case bytes.Equal(t.first.args, t.second.args):
		return t, 0, untested("the arguments have no " + Placeholder + " to vary")
	}
	for t.first.args[offset] == t.second.args[offset] {
		offset++
	}
	t.setup = []call{t.second}
	return t, offset, nil
}

var errNameIsLate = untested(fmt.Sprintf("the name does not lie in the first %d bytes of the arguments", head))

func (a *auditor) otherArguments(ctx context.Context) (Finding, error) {
	return a.try(ctx, func(name string) (trial, error) {
		t, offset, err := a.twoNames(name+"a", name+"b")
		if err == nil && offset >= head {
			err = errNameIsLate
		}
		return t, err
	})
}

func (a *auditor) swappedWords(ctx context.Context) (Finding, error) {
	return a.try(ctx, func(name string) (trial, error) {
		t, offset, err := a.twoNames(name+"a", name+"b")
		if err != nil {
			return t, err
		}
		name += strings.Repeat("x", (4-offset%4)%4) // so that the words are those of XDR
		t, offset, err = a.twoNames(name+"aaaabbbb", name+"bbbbaaaa")
		if err == nil && offset+8 > head {
			err = errNameIsLate
		}
		return t, err
	})
}

func (a *auditor) otherTail(ctx context.Context) (Finding, error) {
	return a.try(ctx, func(name string) (trial, error) {
		t, offset, err := a.twoNames(name+"a", name+"b")
		if err == nil && offset < head {
			name += strings.Repeat("x", head-offset)
			t, _, err = a.twoNames(name+"a", name+"b")
		}
		return t, err
	})
}

func (a *auditor) otherProcedure(ctx context.Context) (Finding, error) {
	return a.try(ctx, a.target.twoProcedures)
}

// nobody is the user that NFS gives no rights. The audit takes no real user's number.
const nobody = 65534

func (a *auditor) otherUser(ctx context.Context) (Finding, error) {
	if a.Dialer.NewAuth != nil {
		return Finding{}, untested("it would need a second principal")
	}
	one := a.Dialer.Cred
	if one.Flavor != oncrpc.AuthSys {
		one = oncrpc.Cred{Flavor: oncrpc.AuthSys, UID: nobody, GID: nobody}
	}
	another := one
	another.UID = nobody
	if one.UID == nobody {
		another.UID = nobody - 1
	}
	return a.try(ctx, func(name string) (trial, error) {
		t, err := a.sameCall(name)
		t.first.cred = &one
		t.second.cred = &another
		return t, err
	})
}
