package wellknown

import "testing"

func TestNames(t *testing.T) {
	for _, c := range []struct {
		prog, vers, proc   uint32
		program, procedure string
	}{
		{100003, 3, 17, "nfs", "READDIRPLUS"},
		{100003, 2, 17, "nfs", "STATFS"},
		{100003, 3, 1<<32 - 1, "nfs", ""},
		{100021, 4, 16, "nlockmgr", ""},
		{100021, 4, 23, "nlockmgr", "FREE_ALL"},
		{100000, 4, 12, "portmapper", "GETSTAT"},
		{536890198, 1, 3, "kv", "KV_APPEND"},
		{7, 1, 0, "", "NULL"},
		{7, 1, 1, "", ""},
	} {
		if program, procedure := Program(c.prog), Procedure(c.prog, c.vers, c.proc); program != c.program || procedure != c.procedure {
			t.Errorf("%+v: got %q, %q", c, program, procedure)
		}
	}
}
