package main

import "testing"

func TestParseSize(t *testing.T) {
	for text, want := range map[string]uint32{"0": 0, "010": 10, "0X1f": 31, "8800": 8800, "64MiB": 64 << 20, "1.5 kib": 1536, "2MB": 2e6} {
		got, err := parseSize[uint32](text)
		if got != want || err != nil {
			t.Errorf("parseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
		if again, _ := parseSize[uint32](formatSize(got)); again != got {
			t.Errorf("%d prints as %s", got, formatSize(got))
		}
	}
	for _, text := range []string{"", "-1", "4GiB", "4294967296", "99999999999999999999", "0x", "big"} {
		if got, err := parseSize[uint32](text); err == nil {
			t.Errorf("parseSize(%q) = %d, want an error", text, got)
		}
	}
}
