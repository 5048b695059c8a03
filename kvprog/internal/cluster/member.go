package cluster

import (
	"encoding/hex"
	"slices"
	"strings"

	"github.com/hashicorp/raft"
)

func (t Token) String() string { return hex.EncodeToString(t[:]) }

func (t Token) isNone() bool { return t == Token{} }

// parseToken gives none for what is not a token.
func parseToken(text string) (t Token) {
	b, _ := hex.DecodeString(text)
	copy(t[:], b)
	return t
}

// id has the directory in it, so that Raft never counts a wiped node's vote as
// that of the member which it was.
func (m Member) id() raft.ServerID {
	return raft.ServerID(string(m.Name) + "/" + m.Directory.String())
}

// target has the id in it, because Raft tells a dialer nothing but the address.
func (m Member) target() raft.ServerAddress {
	return raft.ServerAddress(string(m.id()) + "/" + m.Address)
}

func parseTarget(target raft.ServerAddress) Member {
	name, rest, _ := strings.Cut(string(target), "/")
	directory, address, _ := strings.Cut(rest, "/")
	return Member{Name: NodeName(name), Directory: parseToken(directory), Address: address}
}

// is reports whether both are the same member, wherever they are.
func (m Member) is(other Member) bool { return m.Name == other.Name && m.Directory == other.Directory }

func (m Member) isNamesake(other Member) bool { return m.Name == other.Name }

func find(members []Member, match func(Member) bool) (Member, bool) {
	if i := slices.IndexFunc(members, match); i >= 0 {
		return members[i], true
	}
	return Member{}, false
}

func membersOf(c raft.Configuration) (members []Member) {
	for _, server := range c.Servers {
		m := parseTarget(server.Address)
		m.Voter = server.Suffrage == raft.Voter
		members = append(members, m)
	}
	return members
}

func votersOf(members []Member) []Member {
	return slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return !m.Voter })
}

// foundingConfiguration gives every founder a vote.
func foundingConfiguration(founders ...Member) (c raft.Configuration) {
	for _, m := range founders {
		c.Servers = append(c.Servers, raft.Server{Suffrage: raft.Voter, ID: m.id(), Address: m.target()})
	}
	return c
}
