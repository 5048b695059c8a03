package store

import "io"

// Install replaces the state by a backup's, just as it is, and drops what was
// not flushed. After a crash or a bad backup, the old state is whole.
func (d *Disk) Install(backup io.Reader) error {
	name, err := d.dir.buildGeneration(func(l *loader) error {
		for name, value := range d.labels {
			if err := l.set(labelKey(name), []byte(value)); err != nil {
				return err
			}
		}
		marks, err := readBackup(backup, l.set)
		if err != nil {
			return err
		}
		return l.setMarks(marks)
	})
	if err != nil {
		return err
	}
	old := d.tables.db
	if err := d.switchTo(name); err != nil {
		return err
	}
	d.retiring.Go(func() {
		if d.dir.closeDatabase(old) == nil {
			d.dir.fs.RemoveAll(old.path) // or else the next start does
		}
	})
	return nil
}
