package lab

var quorumRead = experiment{name: "quorum-read", title: "three servers hold one versioned register", trials: []trial{
	{scheme: DRC, variant: "no-write-back", perform: readTwice(false), executed: 1, cure: "write-back",
		why: "The write is on one server only. The first quorum includes it and the second does not, so the register goes back in time."},
	{scheme: DRC, variant: "write-back", perform: readTwice(true), executed: 3, linearizable: true,
		why: "A reader stores what it found on its whole quorum before it returns (ABD). Every later quorum overlaps that one."},
	{scheme: DRC, variant: "reader-dies", perform: readerDies, executed: 2, linearizable: true,
		why: "The dead reader returned nothing, so it promised nothing. The next one to find the new value finishes the write-back."},
	{scheme: DRC, variant: "writers-fork", perform: twoWriters(false), executed: 2, cure: "writers-ask",
		why: "Both writers count on from the version that they knew, and give two values one version. The later write is lost."},
	{scheme: DRC, variant: "writers-ask", perform: twoWriters(true), executed: 3, linearizable: true,
		why: "A writer first asks a quorum for the highest version. That quorum overlaps the last write's, so its own version is higher."},
	{scheme: DRC, variant: "members-switch", perform: changeMembers(false), executed: 2, cure: "members-joint",
		why: "A majority of the old members and a majority of the new need not share a server, so the reader misses a finished write."},
	{scheme: DRC, variant: "members-joint", perform: changeMembers(true), executed: 5, linearizable: true,
		why: "During the change a quorum is a majority of the old members and of the new, so it overlaps the quorums of both."},
}}

var newValue = versioned{2, "new"}

// halfWritten returns a register whose writer died after reaching s1 alone.
func (r *run) halfWritten() *register {
	g := r.register(3)
	r.net.study(newValue.entry())
	writer := g.party("writer")
	op := writer.begin(put("k", newValue.value))
	writer.store(newValue, 1)
	writer.dieWhileStoring(op, newValue, 2, 3)
	return g
}

func readTwice(writeBack bool) func(*run) {
	return func(r *run) {
		reader := r.halfWritten().party("reader")
		r.observe("A read of s1 and s2 gave %s, and then a read of s2 and s3 gave %s.", reader.read(writeBack, 1, 2), reader.read(writeBack, 2, 3))
	}
}

func readerDies(r *run) {
	g := r.halfWritten()
	first, next := g.party("reader 1"), g.party("reader 2")
	op := first.begin(get("k"))
	found, behind := first.query(1, 2)
	first.dieWhileStoring(op, found, behind...)
	r.observe("Reader 1 found %s and died. Reader 2 read %s from s1 and s3, and then %s from s2 and s3.",
		brief(found.value), next.read(true, 1, 3), next.read(false, 2, 3))
}

func twoWriters(ask bool) func(*run) {
	return func(r *run) {
		g := r.register(3)
		write := func(name, value string, quorum ...int) int {
			writer, known := g.party(name), versioned{version: 1}
			op := writer.begin(put("k", value))
			if ask {
				known, _ = writer.query(quorum...)
			}
			next := versioned{known.version + 1, value}
			r.net.study(next.entry())
			writer.store(next, quorum...)
			r.recorder.End(op)
			return next.version
		}
		r.observe(`A wrote "a" as version %d, then B wrote "b" as version %d, and a reader got %s.`,
			write("writer A", "a", 1, 2), write("writer B", "b", 2, 3), g.party("reader").read(true, 1, 2))
	}
}

func changeMembers(joint bool) func(*run) {
	return func(r *run) {
		g := r.register(5)
		before, after := []int{1, 2, 3}, []int{3, 4, 5}
		r.net.offstage(func() { g.party("founder").store(versioned{1, "old"}, 4, 5) })
		r.net.banner("s4 and s5 copy it, to replace s1 and s2; only the reader has heard")
		r.net.study(newValue.entry())
		g.party("writer").write(newValue, majorities([]int{1, 2, 3}, before)...)
		memberships := [][]int{after}
		if joint {
			memberships = append(memberships, before)
		}
		quorum := majorities([]int{5, 4, 3, 2, 1}, memberships...)
		r.observe(`After "new" was written to s1 and s2, a read of s%s gave %s.`, join(quorum, ", s"), g.party("reader").read(true, quorum...))
	}
}
