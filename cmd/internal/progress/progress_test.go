package progress

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestBar(t *testing.T) {
	const line = "reading  [======                  ]  25%  0s  a\\nb"
	for name, test := range map[string]struct {
		columns int
		work    time.Duration
		want    string
	}{
		"terminal":    {80, 300 * time.Millisecond, erase + line + erase},
		"narrow":      {11, 300 * time.Millisecond, erase + line[:10] + erase},
		"quick work":  {80, 100 * time.Millisecond, ""},
		"no terminal": {-1, time.Minute, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var out strings.Builder
				bar := start(&out, test.columns, "reading", 8)
				bar.Write([]byte("ab"))
				bar.Note("a\nb")
				time.Sleep(test.work)
				bar.Stop()
				bar.Stop()
				if out.String() != test.want {
					t.Errorf("wrote %q, want %q", out.String(), test.want)
				}
			})
		})
	}
}
