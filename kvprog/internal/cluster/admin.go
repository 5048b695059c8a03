package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hapax-rpc/hapax/kvprog"
)

const (
	changePause   = 100 * time.Millisecond // before the leader is asked again about a change
	leaderTimeout = 10 * time.Second       // for there to be a leader, and for each of its replies
)

// A Status is a member, and what it says of itself.
type Status struct {
	Member
	Report   Report
	Details  Details
	Progress Follower // as the leader sees it
	Err      error    // why there is no report
}

// Status asks every member for its report, in the order of their names.
func (p Peers) Status(ctx context.Context) ([]Status, error) {
	informant, err := p.informant(ctx)
	if err != nil {
		return nil, err
	}
	var all []Status
	for i, a := range surveyOf(ctx, informant.Members, p.locate) {
		status := Status{Member: informant.Members[i], Report: a.Report, Details: a.Details, Err: a.err}
		for _, f := range informant.Followers {
			if f.Name == status.Name {
				status.Progress = f
			}
		}
		all = append(all, status)
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// informant returns the leader's reply, or else the best informed.
func (p Peers) informant(ctx context.Context) (*reply, error) {
	listed := surveyOf(ctx, p.names(), func(ctx context.Context, name string) reply { return p.ask(ctx, p.Addresses[name]) })
	best := listed.best()
	if best == nil {
		problems := []error{errors.New("no node of a cluster answers")}
		for _, a := range listed {
			problems = append(problems, fmt.Errorf("%s: %w", a.address, cmp.Or(a.err, errors.New("it is waiting to found or join one; see its log"))))
		}
		return nil, errors.Join(problems...)
	}
	for _, a := range listed {
		if !a.Cluster.isNone() && a.Cluster != best.Cluster {
			return nil, fmt.Errorf("the nodes at %s and %s are in different clusters: list the nodes of one", a.address, best.address)
		}
	}
	if !best.Leads {
		best = append(listed, surveyOf(ctx, best.Members, p.locate)...).best()
	}
	return best, nil
}

// Add makes a voter of the node that waits at an address, once it has caught up.
func (p Peers) Add(ctx context.Context, name, address string) error {
	if err := checkEntry(name, address); err != nil {
		return err
	}
	return p.change(ctx, func(leader *PeerV1Client, _ []Member) (Ruling, error) {
		return leader.PeerAdd(ctx, Member{Name: NodeName(name), Address: address})
	})
}

// Remove takes a member out of the cluster.
func (p Peers) Remove(ctx context.Context, name string) error {
	// It is looked up once, so that asking again cannot remove a successor.
	m, found := Member{Name: NodeName(name)}, false
	return p.change(ctx, func(leader *PeerV1Client, members []Member) (Ruling, error) {
		if !found {
			m, found = find(members, m.isNamesake)
			if !found {
				return refused("the cluster has no node %q: see 'hapax cluster status'", name), nil
			}
		}
		return leader.PeerRemove(ctx, m)
	})
}

// change asks whichever node leads, until the change is made or refused.
func (p Peers) change(ctx context.Context, ask func(*PeerV1Client, []Member) (Ruling, error)) error {
	state := errors.New("the cluster has no leader: a majority of its voters must be up")
	for asked, began := false, time.Now(); ; {
		leader, err := p.informant(ctx)
		if err != nil && !asked && ctx.Err() == nil {
			return err
		}
		if err == nil && leader.Leads {
			client := p.dial(leader.address)
			// Closing ends a call to a leader that has died.
			watchdog := time.AfterFunc(leaderTimeout, func() { client.Close() })
			ruling, err := ask(NewPeerV1Client(client), leader.Members)
			watchdog.Stop()
			client.Close()
			switch {
			case err == nil && ruling.Progress == DONE:
				return nil
			case err == nil && ruling.Progress == REFUSED:
				return errors.New(ruling.Reason)
			case err == nil:
				state = errors.New(ruling.Reason)
			case ctx.Err() == nil || !asked:
				state = fmt.Errorf("the leader did not answer: %w", err)
			}
			asked = true
		}
		if !sleep(ctx, changePause) || !asked && time.Since(began) > leaderTimeout {
			if asked {
				return unfinished{state}
			}
			return state
		}
	}
}

// unfinished is the error of a change that may yet be made, or half is.
type unfinished struct{ error }

func (unfinished) Unwrap() error { return kvprog.ErrUnknownOutcome }
