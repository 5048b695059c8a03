package audit

import (
	"context"
	"fmt"
	"slices"
	"time"
)

const (
	// Each probe has this many times the calls of the one before.
	probeGrowth = 4
	// A probe's nearest marker is followed by this share of its calls.
	nearestShare = 16
	// Each marker is followed by this many times the calls of the next.
	markerRatio = 1.06
	// enoughForgotten markers show that the capacity lies well inside a probe.
	enoughForgotten = 4
	// maxProbeTime stays under two minutes, at which many caches forget by age.
	maxProbeTime = 100 * time.Second
)

// capacity measures how many later calls make the cache forget a reply. Asking about a
// reply may renew it, so each marker is asked about only once.
func (a *auditor) capacity(ctx context.Context) (Finding, error) {
	if finding, settled, err := a.withoutCache(); settled {
		return finding, err
	}
	if a.MaxCalls == 0 {
		return Finding{}, untested("--max-calls is 0")
	}
	sizes := []int{a.MaxCalls}
	for size := a.MaxCalls / probeGrowth; size >= nearestShare/probeGrowth; size /= probeGrowth {
		sizes = append(sizes, size)
	}
	for _, size := range slices.Backward(sizes) {
		a.Doing(fmt.Sprintf("capacity: %d later calls", size))
		distances := markerDistances(size)
		markers, err := a.plantAmongFillers(ctx, distances)
		if err != nil {
			return Finding{}, err
		}
		// The newest comes first: a copy that runs is stored, and pushes out only older ones.
		held := 0
		for _, m := range markers {
			replayed, err := a.ask(ctx, a.home, m)
			if err != nil {
				return Finding{}, err
			}
			if replayed {
				held++
			}
		}
		// Counting, unlike taking the first that is forgotten, suits a hashed cache too,
		// which forgets some replies sooner than others.
		if held > 0 {
			a.holds = distances[held-1]
		}
		forgotten := len(markers) - held
		if forgotten >= enoughForgotten || forgotten > 0 && size == a.MaxCalls {
			return a.confirmCapacity(ctx, (min(a.holds+1, distances[held])+distances[held])/2, markers[held])
		}
	}
	return Finding{Verdict: Outlasts, Value: float64(a.MaxCalls)}, nil
}

// withoutCache settles a measure if the check "copy" has left nothing to measure.
func (a *auditor) withoutCache() (finding Finding, settled bool, err error) {
	switch a.report.find(checkCopy).Verdict {
	case Ran:
		return Finding{Verdict: Measured}, true, nil
	case Untested:
		return Finding{}, true, untested("no copy was seen to be replayed")
	}
	return Finding{}, false, nil
}

// markerDistances returns how many calls are to follow each marker, the fewest first.
func markerDistances(size int) []int {
	var distances []int
	for d := size; d > size/nearestShare; d = int(float64(d) / markerRatio) {
		distances = append(distances, d)
	}
	slices.Reverse(distances)
	return distances
}

// plantAmongFillers returns a marker for each distance, with that many calls behind it.
func (a *auditor) plantAmongFillers(ctx context.Context, distances []int) ([]*marker, error) {
	ctx, cancel := context.WithTimeout(ctx, maxProbeTime)
	defer cancel()
	markers := make([]*marker, len(distances))
	var err error
	for i := len(distances) - 1; i >= 0 && err == nil; i-- {
		fillers := distances[i]
		if i > 0 {
			fillers -= distances[i-1] + 1 // the next marker is a call too
		}
		markers[i], err = a.plant(ctx, a.home, a.sameCall)
		if err == nil {
			err = a.fill(ctx, fillers)
		}
	}
	if err != nil && ctx.Err() == context.DeadlineExceeded {
		err = untested(fmt.Sprintf("it outlasts %d later calls, and %d take over %.0f s", a.holds, slices.Max(distances), maxProbeTime.Seconds()))
	}
	return markers, err
}

func (a *auditor) fill(ctx context.Context, n int) error {
	first := a.fillers
	a.fillers += n
	return inParallel(ctx, n, func(ctx context.Context, i int) error {
		c, err := a.target.filler(first + i)
		if err == nil {
			_, err = a.home.call(ctx, c)
		}
		return err
	})
}

// confirmCapacity makes sure that the calls made the cache forget, and not the time that they took.
func (a *auditor) confirmCapacity(ctx context.Context, calls int, forgotten *marker) (Finding, error) {
	age := forgotten.asked.Sub(forgotten.sent)
	m, err := a.plant(ctx, a.home, a.sameCall)
	if err != nil {
		return Finding{}, err
	}
	if err := sleep(ctx, age+age/4); err != nil { // a cache's clock may be coarse
		return Finding{}, err
	}
	replayed, err := a.ask(ctx, a.home, m)
	if err == nil && !replayed {
		err = untested(fmt.Sprintf("it outlasts %d later calls, and forgets by age before more can be made", a.holds))
	}
	return Finding{Verdict: Measured, Value: float64(calls)}, err
}
