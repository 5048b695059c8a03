//go:build !portable && !noring

package poll

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A ring is an io_uring instance, used only to make many reads or writes that never wait
// with one system call. Nothing is in flight between its uses.
type ring struct {
	fd                int
	queues, entries   []byte // mapped from the kernel
	submitted         *atomic.Uint32
	completed, reaped *atomic.Uint32
	submissions       []submission
	completions       []completion

	// The batch in hand.
	transfers []Transfer
	op        uint8
	next      int
	prepared  uint32
	pinned    func(fd uintptr) // bound once, since a method value allocates
}

// The kernel's structures and numbers, from linux/io_uring.h.
type (
	ringParams struct {
		sqEntries, cqEntries uint32
		_                    [3]uint32
		features             uint32
		_                    [4]uint32
		sq                   struct {
			head, tail uint32
			_          [4]uint32
			array      uint32
			_          [3]uint32
		}
		cq struct {
			head, tail uint32
			_          [3]uint32
			entries    uint32
			_          [4]uint32
		}
	}
	submission struct {
		op            uint8
		_             [3]uint8
		fd            int32
		_             uint64
		address       uint64
		length, flags uint32
		id            uint64
		_             [3]uint64
	}
	completion struct {
		id     uint64
		result int32
		_      uint32
	}
)

const (
	opSend, opRecv = 26, 27
	entriesOffset  = 0x10000000
	enterGetEvents = 1
	// Linux 5.12 brought this feature. By then MSG_DONTWAIT was obeyed, and one mapping
	// held both queues.
	featureNativeWorkers = 1 << 9
)

// newRing returns nil if the kernel is too old, or a sandbox forbids it.
func newRing() *ring {
	var p ringParams
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, MaxBatch, uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil
	}
	r := &ring{fd: int(fd)}
	mapped := func(offset int64, size uint32) []byte {
		b, _ := unix.Mmap(r.fd, offset, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
		return b
	}
	r.queues = mapped(0, max(p.sq.array+4*p.sqEntries, p.cq.entries+uint32(unsafe.Sizeof(completion{}))*p.cqEntries))
	r.entries = mapped(entriesOffset, uint32(unsafe.Sizeof(submission{}))*p.sqEntries)
	if r.queues == nil || r.entries == nil || p.features&featureNativeWorkers == 0 {
		r.close()
		return nil
	}
	at := func(offset uint32) unsafe.Pointer { return unsafe.Pointer(&r.queues[offset]) }
	r.submitted = (*atomic.Uint32)(at(p.sq.tail))
	r.completed = (*atomic.Uint32)(at(p.cq.tail))
	r.reaped = (*atomic.Uint32)(at(p.cq.head))
	r.submissions = unsafe.Slice((*submission)(unsafe.Pointer(&r.entries[0])), p.sqEntries)
	r.completions = unsafe.Slice((*completion)(at(p.cq.entries)), p.cqEntries)
	order := unsafe.Slice((*uint32)(at(p.sq.array)), p.sqEntries)
	for i := range order {
		order[i] = uint32(i)
	}
	r.pinned = r.prepare
	return r
}

// do makes the transfers, and marks those that it made as done.
func (r *ring) do(transfers []Transfer, write bool) {
	r.transfers = transfers
	r.next = 0
	r.op = opRecv
	if write {
		r.op = opSend
	}
	r.pinNext()
	r.transfers = nil
}

// pinNext and prepare call each other once for each transfer, so that the kernel is entered
// inside every socket's Control. Outside it, a descriptor may be closed and become another's.
func (r *ring) pinNext() {
	for r.next < len(r.transfers) {
		t := &r.transfers[r.next]
		r.next++
		if t.Stream.raw.Control(r.pinned) == nil {
			return
		}
	}
	r.enter()
}

func (r *ring) prepare(fd uintptr) {
	i := r.next - 1
	buf := r.transfers[i].Buf
	r.submissions[(r.submitted.Load()+r.prepared)%MaxBatch] = submission{
		op: r.op, fd: int32(fd), flags: neverWait, id: uint64(i),
		address: uint64(uintptr(unsafe.Pointer(&buf[0]))), length: uint32(len(buf)),
	}
	r.prepared++
	r.pinNext()
}

func (r *ring) enter() {
	first := r.submitted.Load()
	r.submitted.Store(first + r.prepared)
	taken, _, errno := unix.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.prepared), 0, 0, 0, 0)
	if errno != 0 {
		taken = 0
	}
	r.submitted.Store(first + uint32(taken)) // the caller makes the rest in the plain way
	r.prepared = 0

	name := "read"
	if r.op == opSend {
		name = "write"
	}
	head := r.reaped.Load()
	for range taken {
		for head == r.completed.Load() { // they never wait, so this is rare
			unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, uintptr(head-r.reaped.Load()+1), enterGetEvents, 0, 0)
		}
		c := &r.completions[head%uint32(len(r.completions))]
		t := &r.transfers[c.id]
		t.N, t.Err = outcome(name, int(c.result), syscall.Errno(max(-c.result, 0)))
		t.done = true
		head++
	}
	r.reaped.Store(head)
}

func (r *ring) close() {
	unix.Munmap(r.queues)
	unix.Munmap(r.entries)
	unix.Close(r.fd)
}
