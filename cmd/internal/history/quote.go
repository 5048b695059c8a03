package history

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rivo/uniseg"
)

// How much of a long text is kept, in characters as a reader counts them.
const (
	keptAtEnds = 24 // when nothing else is kept
	keptAround = 12 // at the ends and on each side of a difference
)

// maxCharacter is the size in bytes past which a character, with its marks, may be split.
const maxCharacter = 32

// Quote makes text safe for a terminal. Of a long text it keeps both ends,
// since appended values differ at the far one.
func Quote(text string) string { return quoter(nil).quote(text) }

// A quoter quotes texts, and shortens long ones so that they still differ.
type quoter map[string]contrast

// A contrast is what sets a text apart from others.
type contrast struct {
	offsets []int // at which it departs from them
	size    bool  // its size is shown, since those places look alike
}

func (q quoter) quote(text string) string {
	c := q[text]
	quoted := quoteWhole(shorten(text, c.offsets))
	if c.size {
		quoted += fmt.Sprintf(" (%d bytes)", len(text))
	}
	return quoted
}

// contrast has the quoter keep the place where a and b first differ.
func (q quoter) contrast(a, b string) {
	if a == b {
		return
	}
	at := firstDifference(a, b)
	for _, text := range []string{a, b} {
		q[text] = contrast{append(slices.Clip(q[text].offsets), at), q[text].size}
	}
	if q.quote(a) == q.quote(b) {
		q[a] = contrast{q[a].offsets, true}
		q[b] = contrast{q[b].offsets, true}
	}
}

// tellApart contrasts those of texts that would otherwise look the same.
func (q quoter) tellApart(texts []string) {
	alike := map[string][]string{}
	for _, text := range texts {
		if len(text) > 2*keptAtEnds {
			quoted := q.quote(text)
			alike[quoted] = append(alike[quoted], text)
		}
	}
	for _, group := range alike {
		slices.Sort(group)
		for i := 1; i < len(group); i++ {
			q.contrast(group[i-1], group[i])
		}
	}
}

// firstDifference returns the offset of the first character that a and b do not share.
func firstDifference(a, b string) int {
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	return min(around(a, same, 0).start, around(b, same, 0).start)
}

// A span is a range of bytes.
type span struct{ start, end int }

// around returns n characters on each side of the start of the one at offset.
// It reads only those, because a value may have megabytes.
func around(text string, offset, n int) span {
	start := max(0, offset-(n+1)*maxCharacter)
	for start > 0 && !utf8.RuneStart(text[start]) {
		start--
	}
	bounds := []int{start}
	near := text[start:min(len(text), offset+(n+1)*maxCharacter)]
	for characters := uniseg.NewGraphemes(near); characters.Next(); {
		_, end := characters.Positions()
		bounds = append(bounds, start+end)
	}
	i, found := slices.BinarySearch(bounds, offset)
	if !found {
		i--
	}
	return span{bounds[max(0, i-n)], bounds[min(len(bounds)-1, i+n)]}
}

// shorten keeps the ends of a long text and the surroundings of the offsets.
func shorten(text string, offsets []int) string {
	if len(text) <= 2*keptAtEnds {
		return text
	}
	kept := []span{around(text, 0, keptAtEnds), around(text, len(text), keptAtEnds)}
	if kept[0].end >= kept[1].start {
		return text
	}
	if len(offsets) > 0 {
		kept = nil
		for _, offset := range slices.Sorted(slices.Values(append([]int{0, len(text)}, offsets...))) {
			kept = append(kept, around(text, offset, keptAround))
		}
	}
	var short strings.Builder
	written := 0
	for _, s := range kept {
		if s.start > written {
			short.WriteString("…")
			written = s.start
		}
		short.WriteString(text[written:max(written, s.end)])
		written = max(written, s.end)
	}
	return short.String()
}

// joiner matches the escape of a joiner or non-joiner after a character that is
// not ASCII. Persian, the scripts of India and emoji are spelt with them.
var joiner = regexp.MustCompile(`[^[:ascii:]]\\u200[cd]`)

// quoteWhole quotes text. What has no shape, or could steer a terminal, becomes a Go escape.
func quoteWhole(text string) string {
	return joiner.ReplaceAllStringFunc(strconv.QuoteToGraphic(text), strings.NewReplacer(`\u200c`, "\u200c", `\u200d`, "\u200d").Replace)
}
