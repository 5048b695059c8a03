package drc

// A finished entry is on two lists, each in the order of use: everyone's, which
// expires from its old end, and its client's, which is evicted from its old end.
const (
	everyone = iota
	own
)

type links struct{ older, newer ref }

type list struct{ oldest, newest ref }

func (t *table) push(l *list, which int, r ref, e *entry) {
	e.links[which] = links{older: l.newest}
	if l.newest == none {
		l.oldest = r
	} else {
		t.at(l.newest).links[which].newer = r
	}
	l.newest = r
}

func (t *table) cut(l *list, which int, e *entry) {
	older, newer := e.links[which].older, e.links[which].newer
	if older == none {
		l.oldest = newer
	} else {
		t.at(older).links[which].newer = newer
	}
	if newer == none {
		l.newest = older
	} else {
		t.at(newer).links[which].older = older
	}
}
