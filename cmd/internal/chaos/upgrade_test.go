//go:build unix

package chaos

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

// releaseCommit is the release of format 1.
const releaseCommit = "7f2baa4"

// buildRelease builds that release's hapax from the repository's history.
func buildRelease(t *testing.T) string {
	dir := t.TempDir()
	archive := exec.Command(testenv.Tool(t, "git"), "archive", "--output", filepath.Join(dir, "source.tar"), releaseCommit)
	archive.Dir = testenv.Root(t)
	if out, err := archive.CombinedOutput(); err != nil {
		testenv.Missing(t, "this test needs a clone with commit %s: %v: %s", releaseCommit, err, out)
	}
	for _, args := range [][]string{{testenv.Tool(t, "tar"), "-xf", "source.tar"}, {"go", "build", "-buildvcs=false", "-o", "hapax", "./cmd/hapax"}} {
		step := exec.Command(args[0], args[1:]...)
		step.Dir = dir
		if out, err := step.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v: %s", args, err, out)
		}
	}
	return filepath.Join(dir, "hapax")
}

func TestLongUpgradeUnderLoad(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	release, current := buildRelease(t), testenv.Hapax(t)
	r := newRigOf(t, release, false, "--election-timeout", "200ms", "--snapshot-after", "16KiB", "--lease", "4s", "--id-batch", "50")
	finish := r.recordHistory()
	formatIs := func(want int) bool {
		members, err := r.admin.Members(r.soon())
		return err == nil && !slices.ContainsFunc(members, func(m kvserver.Member) bool { return m.AgreedFormat != want })
	}
	work := func() {
		r.awaitService(r.nodes...)
		time.Sleep(time.Second)
	}

	work()
	for i, n := range r.nodes {
		if i == 1 {
			n.server.Kill()
			r.killWhileMigrating(n, current)
		} else {
			r.check(n.server.Stop())
		}
		n.program = current
		r.start(n)
		work()
		if i == len(r.nodes)-1 {
			break
		}
		// Each release leads the other.
		for _, program := range []string{release, current} {
			r.await("the other release to lead", func() bool {
				leader := r.leader()
				if leader.program != program {
					leader.server.Kill()
					r.leader()
					r.start(leader)
					r.awaitService(leader)
				}
				return leader.program == program
			})
			work()
		}
		if i == 0 {
			r.sendSnapshotTo(r.nodes[2])
		}
		if !formatIs(1) {
			t.Error("the cluster left format 1 while a member could not")
		}
	}
	r.await("the cluster to agree on format 2", func() bool { return formatIs(2) })
	work()
	finish()

	last := r.nodes[2]
	r.check(last.server.Stop())
	last.program = release
	if _, err := r.serve(last); err == nil || !strings.Contains(err.Error(), "use a newer hapax") {
		t.Errorf("given a migrated directory, the release said %v", err)
	}
	r.check(r.admin.Remove(r.soon(), last.name))
	r.check(os.RemoveAll(last.dir))
	r.start(last)
	if err := r.admin.Add(r.soon(), last.name, r.admin.Addresses[last.name]); err == nil || !strings.Contains(err.Error(), "newer hapax") {
		t.Errorf("adding a node of the release gave %v", err)
	}
}

// sendSnapshotTo keeps a follower down until the log no longer reaches back to it.
func (r *rig) sendSnapshotTo(n *node) {
	n.server.Kill()
	r.outrun(n)
	r.start(n)
	r.awaitService(n)
}

// killWhileMigrating starts a node and kills it, a little later in its migration each
// time, until the old log is gone.
func (r *rig) killWhileMigrating(n *node, program string) {
	exists := func(name string) bool {
		_, err := os.Stat(filepath.Join(n.dir, "raft", name))
		return err == nil
	}
	kills := 0
	for delay := time.Duration(0); exists("log"); delay += time.Millisecond + delay/2 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		server := exec.CommandContext(ctx, program, append([]string{"serve", "--rpcbind", "off"}, r.flagsOf(n)...)...)
		said, err := server.StderrPipe()
		r.check(err)
		r.check(server.Start())
		said.Read(make([]byte, 1)) // its first words are of the migration
		time.Sleep(delay)
		cancel()
		server.Wait()
		if server.ProcessState.Exited() {
			r.Fatalf("after %d kills in its migration, the node refuses to start", kills)
		}
		kills++
	}
	r.Logf("node %s was killed %d times while it migrated", n.name, kills)
}
