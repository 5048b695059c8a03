package terminal

import "testing"

func TestSafe(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" \ 世界`:  `plain "é" \ 世界`,
		"a\nb\tc\r":       `a\nb\tc\r`,
		"\x1b[2J\u009b":   `\x1b[2J\u009b`,
		"\xff\u202egnp.x": `\xff\u202egnp.x`,
	} {
		if got := Safe(text); got != want {
			t.Errorf("Safe(%q) = %s, want %s", text, got, want)
		}
	}
	if got, want := SafeLines("a\n\tb\r"), "a\n\tb\\r"; got != want {
		t.Errorf("SafeLines = %q, want %q", got, want)
	}
}
