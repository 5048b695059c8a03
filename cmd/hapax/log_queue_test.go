package main

import (
	"bytes"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStalledLogHoldsUpOneLineAndCountsItsLosses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		lost := make(chan int, 1)
		queue := &logQueue{out: writer, onLoss: func(lines int) { lost <- lines }}
		line := bytes.Repeat([]byte("x"), 1024)
		const kept = 1 + maxLogBacklog/1024 // one is in the stalled write

		began := time.Now()
		for range kept + 7 {
			queue.Write(line)
		}
		if waited := time.Since(began); waited != logPatience {
			t.Errorf("the lines waited for %v", waited)
		}
		if _, err := io.ReadFull(reader, make([]byte, kept*len(line))); err != nil {
			t.Fatal(err)
		}
		if n := <-lost; n != 7 {
			t.Errorf("%d lines were lost, want 7", n)
		}
	})
}
