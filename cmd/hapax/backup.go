package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/hapax-rpc/hapax/cmd/internal/progress"
	"github.com/hapax-rpc/hapax/cmd/internal/terminal"
	"github.com/hapax-rpc/hapax/kvprog/kvserver"
)

func init() { register(newBackupCommand) }

func newBackupCommand() *cobra.Command {
	var flags copyFlags
	cmd := &cobra.Command{
		Use:   "backup --data DIR FILE",
		Short: "Write a consistent copy of a store, running or stopped",
		Long: `Write a consistent copy of a store, running or stopped, to FILE ("-" for
standard output). It has every write that was acknowledged before the command began.

Run it on the server's machine, as the server's user: a running server hands over
its data through a socket in DIR, and never over the network. FILE is replaced
only once the copy is whole.

The backup of a cluster's stopped node has every write that the node knew to be
committed, and the command says how many later entries of its log it left out.`,
		Example: "  hapax backup --data /var/lib/hapax/data monday.hapax",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			bar := progress.Start(cmd.ErrOrStderr(), "backing up; bytes written:", 0)
			defer bar.Stop()
			var summary kvserver.BackupSummary
			backup := func(w io.Writer) (err error) {
				summary, err = kvserver.Backup(cmd.Context(), flags.dir, io.MultiWriter(w, bar))
				return err
			}

			var err error
			report := cmd.OutOrStdout()
			switch file := args[0]; {
			case file != "-" && isInside(file, flags.dir):
				err = fmt.Errorf("%s is inside the data directory: keep the backup elsewhere", file)
			case file != "-":
				err = replaceFile(file, backup)
			case terminal.Width(report) >= 0:
				err = errors.New("a backup is not text: name a file, or redirect standard output")
			default:
				err, report = backup(report), cmd.ErrOrStderr()
			}
			bar.Stop()
			warnOfGaps(cmd.ErrOrStderr(), summary)
			return flags.report(report, "backed up", summary, err)
		},
	}
	flags.define(cmd, "copy the store in this `DIR`")
	return cmd
}

// warnOfGaps says what the backup of a cluster's stopped node may lack.
func warnOfGaps(w io.Writer, c kvserver.BackupSummary) {
	if c.NoLog {
		fmt.Fprintln(w, "hapax: this node's log is gone, so the backup may lack any number of its latest writes")
	}
	if c.LeftOut > 0 {
		fmt.Fprintf(w, "hapax: left out the last %s of this node's log, not known to be committed; "+
			"another node's backup may have a later revision\n", english.Plural(int(c.LeftOut), "entry", "entries"))
	}
}

// copyFlags are the flags that backup and restore share.
type copyFlags struct {
	dir  string
	json bool
}

func (f *copyFlags) define(cmd *cobra.Command, dirUsage string) {
	cmd.Flags().StringVar(&f.dir, "data", "", dirUsage+" (required)")
	cobra.CheckErr(cmd.MarkFlagDirname("data"))
	jsonVar(cmd.Flags(), &f.json)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if f.dir == "" {
			return fmt.Errorf("name the data directory with --data; usage: %s", cmd.UseLine())
		}
		return nil
	}
}

func (f *copyFlags) report(w io.Writer, done string, c kvserver.BackupSummary, err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("interrupted: nothing was %s", done)
	case err != nil:
		return err
	case f.json:
		fields := map[string]uint64{"keys": c.Keys, "bytes": c.Bytes, "revision": c.Revision}
		if c.LeftOut > 0 {
			fields["left_out"] = c.LeftOut
		}
		return printJSON(w, fields)
	}
	_, err = fmt.Fprintf(w, "%s %s (%s), as of revision %d\n",
		done, english.Plural(int(c.Keys), "key", ""), humanize.IBytes(c.Bytes), c.Revision)
	return err
}

// isInside reports whether file is somewhere under dir, by whatever links.
func isInside(file, dir string) bool {
	outer, err := os.Stat(dir)
	path, _ := filepath.Abs(filepath.Dir(file))
	path, _ = filepath.EvalSymlinks(path)
	for last := ""; err == nil && path != last; last, path = path, filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(info, outer) {
			return true
		}
	}
	return false
}

// replaceFile gives name to what write writes, once all of that is on the disk.
func replaceFile(name string, write func(io.Writer) error) error {
	if info, err := os.Stat(name); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf(`%s is not a regular file: name one, or "-" for standard output`, name)
	}
	f, err := os.CreateTemp(filepath.Dir(name), filepath.Base(name)+".partial-")
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", name, errors.Unwrap(err))
	}
	defer os.Remove(f.Name())
	err = write(f)
	if err == nil {
		err = f.Sync()
	}
	if closeErr := f.Close(); err == nil {
		err = closeErr
	}
	if err != nil {
		return err
	}
	if err := os.Rename(f.Name(), name); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(name)); err == nil {
		dir.Sync() // not every system can
		dir.Close()
	}
	return nil
}
