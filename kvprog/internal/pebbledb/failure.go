package pebbledb

import "context"

// A Failure is the first error that a store could not survive.
type Failure struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// NewFailure returns a Failure that has not happened.
func NewFailure() *Failure {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Failure{ctx, cancel}
}

// Set records err, unless an error came before it, and returns the one that stands.
func (f *Failure) Set(err error) error {
	f.cancel(err)
	return f.Err()
}

// Done is closed once an error is set.
func (f *Failure) Done() <-chan struct{} { return f.ctx.Done() }

// Err returns the error, or nil if there is none yet.
func (f *Failure) Err() error {
	if f.ctx.Err() == nil {
		return nil
	}
	return context.Cause(f.ctx)
}

// Await runs work, which may stop for ever inside Pebble, and returns its error
// or the failure.
func (f *Failure) Await(work func() error) error {
	if err := f.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-f.Done():
		return f.Err()
	}
}
