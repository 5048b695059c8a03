package bufpool

import "testing"

func TestSizesFitAndWasteLittle(t *testing.T) {
	for n := smallest; n < 2*largest; n += 1 + n/37 {
		b := Get(n)
		if len(b) != 0 || cap(b) < n || cap(b) > n+n/4 || Size(cap(b)) != cap(b) {
			t.Fatalf("Get(%d) has length %d and capacity %d", n, len(b), cap(b))
		}
		Put(b)
	}
}

func TestGrowKeepsTheContents(t *testing.T) {
	if b := Grow(append(Get(1), "kept"...), 1000); string(b) != "kept" || cap(b) < 1004 {
		t.Errorf("got %q with capacity %d", b, cap(b))
	}
}

func TestGrowCopiesOnlyWhenItMust(t *testing.T) {
	if b := append(Get(1), 0); &Grow(b, cap(b)-1)[0] != &b[0] {
		t.Error("a slice with room was replaced")
	}
}

// Get would hand out the memory past its end.
func TestASliceOfAnotherSizeIsNotKept(t *testing.T) {
	odd := make([]byte, smallest+1)
	Put(odd)
	for range 100 {
		if b := Get(len(odd)); &b[:1][0] == &odd[0] {
			t.Fatalf("%d bytes came back as %d", cap(odd), cap(b))
		}
	}
}

func TestHugeSlicesAreNotKept(t *testing.T) {
	Put(Get(largest + 1))
	if index, _ := class(largest + 1); pools[index].Get() != nil {
		t.Error("one is in its pool")
	}
	Put(Get(4*largest + 1)) // there is no pool for this size
}
