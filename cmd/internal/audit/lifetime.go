package audit

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	// Each silence that may be tried is this many times the one before.
	silenceRatio = 1.08
	// maxSilent bounds the clients that are silent side by side.
	maxSilent = 24
	// callsPerSilent keeps those clients to so few that they push nothing out of the cache.
	callsPerSilent = 64
	// A silence is overlong if it lasted this many times as long as planned.
	overlongRatio = 1.05
	// maxRoundTries bounds the tries of a round that an overlong silence spoils.
	maxRoundTries = 3
)

// lifetime measures how long a silence makes the cache forget a reply. It searches a list
// of silences in rounds. A round tries several at once, each with a client of its own, so
// that one client's question does not break another's silence.
func (a *auditor) lifetime(ctx context.Context) (Finding, error) {
	if finding, settled, err := a.withoutCache(); settled {
		return finding, err
	}
	if a.MaxWait == 0 {
		return Finding{}, untested("--max-wait is 0")
	}
	sockets := []*socket{a.home}
	for len(sockets) < min(a.holds/callsPerSilent, maxSilent) {
		s := a.server.newSocket()
		defer s.close()
		sockets = append(sockets, s)
	}

	var held, forgotten time.Duration // the longest silence of one kind, and the shortest of the other
	for open := silences(a.MaxWait); len(open) > 0; {
		round := spread(open, len(sockets))
		outlasted, err := a.tryRound(ctx, sockets, round)
		if err != nil {
			return Finding{}, err
		}
		if outlasted > 0 {
			held = round[outlasted-1]
		}
		if outlasted < len(round) {
			forgotten = round[outlasted]
		}
		open = slices.DeleteFunc(open, func(d time.Duration) bool { return d <= held || forgotten > 0 && d >= forgotten })
	}
	if forgotten == 0 {
		return Finding{Verdict: Outlasts, Value: a.MaxWait.Seconds()}, nil
	}
	seconds := (max(held, min(settleTime, forgotten)) + forgotten).Seconds() / 2
	rounded, err := strconv.ParseFloat(strconv.FormatFloat(seconds, 'g', 3, 64), 64)
	return Finding{Verdict: Measured, Value: rounded}, err
}

// silences lists the silences that may be tried, the shortest first.
func silences(longest time.Duration) []time.Duration {
	list := []time.Duration{longest}
	for d := float64(longest) / silenceRatio; d > float64(settleTime); d /= silenceRatio {
		list = append(list, time.Duration(d))
	}
	slices.Reverse(list)
	return list
}

// spread picks at most n of the silences, evenly. It picks the longest if it can pick more
// than one, so that a cache which outlasts them all is known after one round.
func spread(open []time.Duration, n int) []time.Duration {
	if n == 1 {
		return []time.Duration{open[len(open)/2]}
	}
	picked := make([]time.Duration, min(n, len(open)))
	for i := range picked {
		picked[i] = open[(i+1)*len(open)/len(picked)-1]
	}
	return picked
}

// tryRound returns how many of the silences, from the shortest on, the cache outlasts. A stall
// or a lost message lengthens a silence, and would then make the lifetime seem too short.
func (a *auditor) tryRound(ctx context.Context, sockets []*socket, round []time.Duration) (outlasted int, err error) {
	for range maxRoundTries {
		var overlong bool
		outlasted, overlong, err = a.trySilences(ctx, sockets, round)
		if err != nil || !overlong {
			break
		}
	}
	return outlasted, err
}

// trySilences is one try of a round. It also reports whether the first silence that made the
// cache forget was overlong.
func (a *auditor) trySilences(ctx context.Context, sockets []*socket, round []time.Duration) (outlasted int, overlong bool, err error) {
	// The shortest is planted last, so that planting the others does not lengthen it.
	markers := make([]*marker, len(round))
	for i := range slices.Backward(round) {
		markers[i], err = a.plant(ctx, sockets[i], a.sameCall)
		if err != nil {
			return 0, false, err
		}
	}
	a.Doing(fmt.Sprintf("lifetime: silent for up to %v", slices.Max(round).Round(settleTime)))
	// Each client asks on time, however long the others wait for their replies.
	outcomes := make([]chan outcome, len(round))
	ctx, cancel := context.WithCancel(ctx)
	var asking sync.WaitGroup
	defer asking.Wait()
	defer cancel()
	for i, m := range markers {
		outcomes[i] = make(chan outcome, 1)
		asking.Go(func() {
			sleep(ctx, time.Until(m.answered.Add(round[i]))) // if ctx ends, ask says so
			replayed, err := a.ask(ctx, sockets[i], m)
			outcomes[i] <- outcome{replayed, err}
		})
	}
	for i, m := range markers {
		if got := <-outcomes[i]; got.err != nil || !got.replayed {
			return i, m.asked.Sub(m.sent).Seconds() > overlongRatio*round[i].Seconds(), got.err
		}
	}
	return len(round), false, nil
}

type outcome struct {
	replayed bool
	err      error
}
