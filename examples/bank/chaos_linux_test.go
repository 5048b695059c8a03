package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hapax-rpc/hapax/internal/pgtest"
	"github.com/hapax-rpc/hapax/internal/testenv"
	"github.com/hapax-rpc/hapax/once"
	"github.com/hapax-rpc/hapax/oncrpc"
	"github.com/hapax-rpc/hapax/oncrpc/fault"
)

func TestTransfersOnSQLite(t *testing.T) { onSQLite(t, 300, 3) }

func TestLongTransfersOnSQLite(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	onSQLite(t, 10_000, 100)
}

func TestLongTransfersOnPostgreSQL(t *testing.T) {
	testenv.Long(t)
	t.Parallel()
	onPostgreSQL(t, 10_000, 100)
}

func onSQLite(t *testing.T, transfers, kills int) {
	address := testenv.LastingAddress(t)
	source := filepath.Join(t.TempDir(), "bank.db")
	server := startBank(t, address, source)
	chaos{transfers, kills, address, source, []string{"tcp", "udp"}, func(int) {
		server.End(syscall.SIGKILL)
		server = startBank(t, address, source)
	}}.run(t)
}

func onPostgreSQL(t *testing.T, transfers, kills int) {
	postgres := pgtest.Start(t)
	source := postgres.NewSchema(t)
	addresses := []string{testenv.LastingAddress(t), testenv.LastingAddress(t)}
	servers := []*testenv.Process{startBank(t, addresses[0], source), startBank(t, addresses[1], source)}
	chaos{transfers, kills, balance(t, addresses), source, []string{"tcp"}, func(kill int) {
		if kill%20 == 1 {
			postgres.Restart()
		}
		servers[kill%2].End(syscall.SIGKILL)
		servers[kill%2] = startBank(t, addresses[kill%2], source)
	}}.run(t)
}

// balance returns one address, whose connections go to each of the servers in turn.
func balance(t *testing.T, servers []string) string {
	listener, err := net.Listen("tcp", testenv.LastingAddress(t))
	testenv.Check(t, err)
	t.Cleanup(func() { listener.Close() })
	pass := func(to, from net.Conn) {
		io.Copy(to, from)
		to.Close()
	}
	go func() {
		for turn := 0; ; turn++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", servers[turn%len(servers)])
			if err != nil {
				client.Close()
				continue
			}
			go pass(server, client)
			go pass(client, server)
		}
	}()
	return listener.Addr().String()
}

// everyFault hits a share of the messages with each of the proxy's faults, and one
// message in any case.
func everyFault() (rules []string) {
	for _, rule := range []string{
		"drop call", "drop reply", "reset call", "reset reply", "new-port call", "new-xid call",
		"duplicate call", "duplicate call by=1ms-300ms", "duplicate reply", "delay call by=1ms-100ms", "delay reply by=1ms-100ms",
		"truncate call", "truncate reply", "corrupt call", "corrupt reply",
	} {
		rules = append(rules, rule+" p=0.015", fmt.Sprint(rule, " nth=", 20+len(rules)))
	}
	return rules
}

// chaos is a run of transfers through every fault, during which servers are killed.
type chaos struct {
	transfers, kills int
	address, source  string
	networks         []string
	kill             func(number int)
}

type outcome struct {
	receipt Receipt
	err     error
}

const tellers = 16

var customers = []Account{"ann", "bob", "cyd", "dee", "eve", "fay", "gus", "hal"}

func (c chaos) run(t *testing.T) {
	for _, name := range customers {
		expect(t, c.address, "deposit "+string(name)+" 100000", 0, "entry")
	}
	proxy, err := fault.Listen("127.0.0.1:0", c.address, fault.Config{Rules: fault.MustParseRules(everyFault()...)})
	testenv.Check(t, err)
	defer proxy.Close()

	// Each kill waits for its share of the transfers, and the next share for the kill to begin.
	outcomes := make([]outcome, c.transfers)
	numbers := make(chan int)
	var resent atomic.Uint64
	var group sync.WaitGroup
	for teller := range tellers {
		group.Go(func() {
			dialer := oncrpc.Dialer{Intercept: new(once.Sessions).Intercept, Retransmit: 30 * time.Millisecond}
			rpc := dialer.NewClient(c.networks[teller%len(c.networks)], proxy.Addr().String())
			defer rpc.Close()
			for n := range numbers {
				outcomes[n] = transfer(t.Context(), NewBankV1Client(rpc), n)
			}
			resent.Add(rpc.Stats().Retransmissions)
		})
	}
	share := c.transfers / c.kills
	for n := range c.transfers {
		numbers <- n
		if n%share == share/2 {
			c.kill(n / share)
		}
	}
	close(numbers)
	group.Wait()

	audit(t, outcomes, readBooks(t, c.source))
	if resent.Load() < uint64(c.transfers/50) {
		t.Errorf("only %d copies were sent again", resent.Load())
	}
	t.Logf("%d copies were sent again", resent.Load())
}

// impatient says whether a transfer's client gives up after a moment.
func impatient(n int) bool { return n%25 == 0 }

func transfer(ctx context.Context, client *BankV1Client, n int) outcome {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	patience := 2 * time.Minute
	if impatient(n) {
		patience = time.Duration(random.IntN(5000)) * time.Microsecond
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	receipt, err := client.BankTransfer(ctx, TransferArgs{
		From:   customers[random.IntN(len(customers))],
		To:     customers[random.IntN(len(customers))],
		Amount: 1 + random.Int64N(10),
		Memo:   fmt.Sprint(n),
	})
	return outcome{receipt, err}
}

func audit(t *testing.T, outcomes []outcome, books map[string][]int64) {
	var acknowledged, unknown, unknownButDone, failed int
	for n, o := range outcomes {
		entries := books[fmt.Sprint(n)]
		switch {
		case o.err == nil:
			acknowledged++
			if !slices.Equal(entries, []int64{o.receipt.Entry}) {
				t.Errorf("transfer %d has the receipt %+v, and the entries %v", n, o.receipt, entries)
			}
		case errors.Is(o.err, once.ErrUnknownOutcome):
			unknown++
			unknownButDone += len(entries)
			if len(entries) > 1 || !impatient(n) {
				t.Errorf("transfer %d ended with %q, and has the entries %v", n, o.err, entries)
			}
		default:
			failed++
			if len(entries) > 0 || !impatient(n) && !errors.Is(o.err, oncrpc.ErrSystem) {
				t.Errorf("transfer %d failed with %q, and has the entries %v", n, o.err, entries)
			}
		}
	}
	t.Logf("%d acknowledged, %d unknown (%d of them in the books), %d failed", acknowledged, unknown, unknownButDone, failed)
	if acknowledged < len(outcomes)*9/10 {
		t.Error("too few transfers were acknowledged")
	}
}

// readBooks returns the entries' numbers by their memos, and checks that they add up to the balances.
func readBooks(t *testing.T, source string) map[string][]int64 {
	db, _, err := openDatabase(t.Context(), source)
	testenv.Check(t, err)
	defer db.Close()

	var wrong int
	testenv.Check(t, db.QueryRow(`SELECT count(*) FROM accounts WHERE balance <>
		(SELECT coalesce(sum(amount), 0) FROM books WHERE payee = name) -
		(SELECT coalesce(sum(amount), 0) FROM books WHERE payer = name)`).Scan(&wrong))
	if wrong > 0 {
		t.Errorf("%d balances disagree with the books", wrong)
	}

	rows, err := db.Query(`SELECT memo, entry FROM books`)
	testenv.Check(t, err)
	books := map[string][]int64{}
	for rows.Next() {
		var memo string
		var entry int64
		testenv.Check(t, rows.Scan(&memo, &entry))
		books[memo] = append(books[memo], entry)
	}
	testenv.Check(t, rows.Err())
	return books
}
