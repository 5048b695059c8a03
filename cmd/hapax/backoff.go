package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const maxBackoffFactor = 100

// backoffVars defines the flags that shape the waits between the copies of a call.
func backoffVars(flags *pflag.FlagSet, b *oncrpc.Backoff) {
	flags.Var(realValue(&b.Factor, "FACTOR", 1, maxBackoffFactor), "backoff", "multiply the wait for a reply by this after each send; 1 is a fixed timer (default 2)")
	durationVar(flags, &b.Max, "backoff-max", 0, "longest wait for a reply before the call is sent again (default: 16 times the first)")
	flags.Var(realValue(&b.Jitter, "SHARE", 0, 1), "jitter", "lengthen or shorten each wait at random, by up to this share of it (0 to 1)")
	numberVar(flags, &b.Tries, "tries", 0, "send a call at most this many times (default: until --timeout)")
	flags.BoolVar(&b.Adaptive, "adaptive", false, "set the first wait for a reply from the measured round trips")
}

// realValue is a flag that takes a number from least to most, such as 1.5.
func realValue(target *float64, kind string, least, most float64) pflag.Value {
	parse := func(text string) (float64, error) {
		x, err := strconv.ParseFloat(text, 64)
		if err != nil || !(least <= x && x <= most) {
			return 0, fmt.Errorf("want a number from %v to %v", least, most)
		}
		return x, nil
	}
	return flagValue[float64]{target, kind, parse, func(x float64) string { return fmt.Sprint(x) }}
}

// turnOnTimer makes a flag that shapes the timer choose it too, as --retransmit does.
// --tries is not one of them: it also bounds the copies sent after reconnects.
func turnOnTimer(d *oncrpc.Dialer) error {
	if d.Backoff == (oncrpc.Backoff{Tries: d.Backoff.Tries}) {
		return nil
	}
	if d.Resend != oncrpc.ResendDefault && d.Resend != oncrpc.ResendTimer {
		return fmt.Errorf("--resend %v has no timer: leave out --backoff, --backoff-max, --jitter and --adaptive", d.Resend)
	}
	d.Resend = oncrpc.ResendTimer
	return nil
}
