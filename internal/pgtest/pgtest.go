// Package pgtest runs a throwaway PostgreSQL for a test, from Debian's package postgresql.
// It listens only on a unix socket in its own directory.
package pgtest

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"

	"github.com/hapax-rpc/hapax/internal/testenv"
)

// A Server is a running PostgreSQL. It ends with the test that started it.
type Server struct {
	t        testing.TB
	bin, dir string
	process  *exec.Cmd
	schemas  atomic.Int32
}

// Start makes a database cluster and starts it.
func Start(t testing.TB) *Server {
	t.Helper()
	versions, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(versions) == 0 {
		testenv.Missing(t, "PostgreSQL is not installed in /usr/lib/postgresql")
	}
	// The path of t.TempDir is too long for a socket, and closed to other users.
	dir, err := os.MkdirTemp("", "pg")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })

	s := &Server{t: t, bin: filepath.Dir(versions[len(versions)-1]), dir: dir}
	initdb := s.command("initdb", "-D", "data", "-U", "test", "--auth", "trust", "--no-sync", "--no-locale", "-E", "UTF8")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	t.Cleanup(s.crash)
	s.start()
	return s
}

// NewSchema returns the URL of an empty schema, for the driver "pgx".
func (s *Server) NewSchema(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test", s.schemas.Add(1))
	db, err := sql.Open("pgx", s.url())
	must(t, err)
	defer db.Close()
	_, err = db.Exec("CREATE SCHEMA " + name)
	must(t, err)
	return s.url() + "&search_path=" + name
}

// Restart stops the server with no checkpoint, as a crash would, and waits until it has recovered.
func (s *Server) Restart() {
	s.t.Helper()
	s.crash()
	s.start()
}

func (s *Server) url() string { return "postgres://test@/postgres?port=5432&host=" + s.dir }

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir = s.dir
	cmd.SysProcAttr = attributes(s.t, s.dir)
	return cmd
}

func (s *Server) start() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	must(s.t, err)
	defer log.Close()
	process := s.command("postgres", "-D", "data", "-k", s.dir, "-p", "5432", "-c", "listen_addresses=")
	process.Stderr = log
	must(s.t, process.Start())
	s.process = process

	db, err := sql.Open("pgx", s.url())
	must(s.t, err)
	defer db.Close()
	for deadline := time.Now().Add(2 * time.Minute); db.Ping() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			s.t.Fatalf("PostgreSQL did not start:\n%s", text)
		}
	}
}

func (s *Server) crash() {
	if s.process == nil {
		return
	}
	s.process.Process.Signal(syscall.SIGQUIT)
	s.process.Wait()
	s.process = nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
