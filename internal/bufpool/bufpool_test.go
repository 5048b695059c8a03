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
