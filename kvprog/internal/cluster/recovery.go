package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/raft"

	"github.com/hapax-rpc/hapax/kvprog/internal/machine"
	"github.com/hapax-rpc/hapax/kvprog/internal/pebbledb"
	"github.com/hapax-rpc/hapax/kvprog/internal/raftlog"
	"github.com/hapax-rpc/hapax/kvprog/internal/store"
)

// Our own variables in the log, beside Raft's term and vote.
var (
	ownerVariable    = []byte("Owner")    // the directory's token, once the store has its labels
	divergedVariable = []byte("Diverged") // why the node stopped, if a majority has contradicted it
)

// witnessInterval is the most of the log's last writes that, after a power cut, may
// be cut off unnoticed.
const witnessInterval = time.Second

func logDir(dataDir string) string { return filepath.Join(dataDir, "raft") }

func (n *Node) replacementAdvice() string {
	return fmt.Sprintf("replace the node: run 'hapax cluster remove %[1]s', start it with an empty directory, and run 'hapax cluster add %[1]s=%[2]s'",
		n.self.Name, n.self.Address)
}

// readLog reads and checks the whole log of the data directory o.Dir, and sees that
// the store, which has the given labels and marks, agrees with it. It changes no file.
func readLog(o pebbledb.Options, labels map[string]string, marks machine.Marks) (raftlog.Saved, error) {
	saved, err := openSaved(o)
	if err != nil {
		return nil, err
	}
	if err := checkAgreement(saved, labels, marks); err != nil {
		saved.Close()
		return nil, o.Damaged(err)
	}
	return saved, nil
}

// openSaved goes by the directory's format. Beside the log of that format, a crash
// in a migration may have left one of the other.
func openSaved(o pebbledb.Options) (raftlog.Saved, error) {
	format, err := store.Format(o.Dir)
	if err != nil {
		return nil, err
	}
	if format == 1 {
		old, err := raftlog.ReadFormat1(logDir(o.Dir))
		if err != nil {
			return nil, o.Damaged(err)
		}
		return old, nil
	}
	log, err := raftlog.Open(logDir(o.Dir), o)
	if err != nil {
		return nil, err
	}
	return log, nil
}

func checkAgreement(saved raftlog.Saved, labels map[string]string, marks machine.Marks) error {
	if _, err := lastStamp(labels); err != nil {
		return err
	}
	if marks.Applied > saved.Last() {
		return fmt.Errorf("its store has applied entry %d, and its log ends at %d", marks.Applied, saved.Last())
	}
	if log, isCurrent := saved.(*raftlog.Log); isCurrent {
		if owner, _ := log.Get(ownerVariable); owner != nil && string(owner) != labels[directoryLabel] {
			return errors.New("its log is that of another directory")
		}
		if why, _ := log.Get(divergedVariable); why != nil {
			return errors.New(string(why))
		}
	}
	return checkSnapshotIfNeeded(saved, marks)
}

// checkSnapshotIfNeeded passes a damaged snapshot that the store has no need of. It
// is replaced when a follower wants it.
func checkSnapshotIfNeeded(saved raftlog.Saved, marks machine.Marks) error {
	if saved.Snapshot().Index <= marks.Applied {
		return nil
	}
	state, err := saved.OpenSnapshot()
	if err != nil {
		return err
	}
	return state.Close()
}

// checkNeverJoined refuses a store that names no cluster, beside a log that has
// served one. The node would begin a new log, and so forget its votes.
func checkNeverJoined(o pebbledb.Options) error {
	trial := o
	trial.Failure = pebbledb.NewFailure()
	saved, err := openSaved(trial)
	if err != nil {
		return nil // there is no log, or a crash came while it was being made
	}
	defer saved.Close()
	served := saved.Last() > firstSnapshotIndex
	if log, isCurrent := saved.(*raftlog.Log); isCurrent {
		owner, _ := log.Get(ownerVariable)
		served = owner != nil
	}
	if served {
		return o.Damaged(errors.New("its store has lost the name of its cluster"))
	}
	return nil
}

// createLog makes an empty log. It counts only once the store's labels name the cluster.
func (n *Node) createLog() (*raftlog.Log, error) {
	if err := cmp.Or(n.disk.RaiseFormat(), os.RemoveAll(logDir(n.config.Dir))); err != nil {
		return nil, err
	}
	return raftlog.Create(logDir(n.config.Dir), n.disk.PebbleOptions())
}

// resumeLog opens the saved log to be written, and migrates one of format 1.
//
// The migration takes effect in one step, the raising of the directory's format.
// Before it the old log is untouched and in force. After it the old log is only
// litter, and a hapax of format 1 refuses the directory.
func (n *Node) resumeLog(saved raftlog.Saved) (*raftlog.Log, error) {
	options := n.disk.PebbleOptions()
	if old, isOld := saved.(*raftlog.Format1); isOld {
		n.config.Logger.Info("migrating the node's log to format 2, which older releases refuse")
		if err := old.Migrate(options); err != nil {
			return nil, fmt.Errorf("cannot migrate the log in %s, which is left as it was: %w", n.config.Dir, err)
		}
		var err error
		saved, err = raftlog.Open(logDir(n.config.Dir), options)
		if err != nil {
			return nil, err
		}
	}
	log := saved.(*raftlog.Log)
	err := n.disk.RaiseFormat()
	if err == nil {
		err = log.Resume(options)
	}
	if err != nil {
		log.Close()
		return nil, err
	}
	return log, nil
}

// recover ties the store and the log together, and brings the store up to date.
func (n *Node) recover(cluster Token, log *raftlog.Log) error {
	if err := n.saveLabels(cluster); err != nil {
		return err
	}
	if err := log.Set(ownerVariable, []byte(n.self.Directory.String())); err != nil {
		return err
	}
	n.fsm.noteCommitted = log.NoteCommitted
	return n.fsm.redo(log)
}

// redo applies all that a log knows to be committed and the store lacks. That may
// begin with the snapshot: Raft saves one before it installs it, and after a crash
// between the two it takes the installation as done.
func (f *fsm) redo(saved raftlog.Saved) error {
	if saved.Snapshot().Index > f.applied() {
		state, err := saved.OpenSnapshot()
		if err != nil {
			return f.disk.PebbleOptions().Damaged(err)
		}
		defer state.Close()
		if err := f.Restore(state); err != nil {
			return err
		}
	}
	committed := saved.Committed()
	return saved.Scan(max(f.applied(), saved.Snapshot().Index), func(entry *raft.Log) error {
		if entry.Index <= committed {
			f.Apply(entry)
		}
		return f.disk.Failure().Err()
	})
}

// keepWitness syncs the file that says how far the log has come.
func (n *Node) keepWitness(s *raftServer) {
	for sleep(n.life, witnessInterval) {
		s.log.NoteCommitted(s.CommitIndex()) // an error of either stops the node
		s.log.SyncWitness()
	}
}
