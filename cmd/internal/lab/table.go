package lab

import "github.com/hapax-rpc/hapax/oncrpc/fault"

// How a write ends under one scheme.
type ending struct {
	executed int
	why      string
}

func once(why string) ending  { return ending{1, why} }
func twice(why string) ending { return ending{2, why} }

// perScheme makes a trial for each scheme. A client can always tell that its
// write ran twice, so the history is linearizable only if it ran once.
func perScheme(perform func(*run), endings ...ending) []trial {
	var trials []trial
	for i, e := range endings {
		trials = append(trials, trial{scheme: Schemes[i], perform: perform, executed: e.executed, linearizable: e.executed == 1, why: e.why})
	}
	return trials
}

var forgetful = twice("The server remembers nothing, so it takes the copy for a new call.")

var lostReply = experiment{name: "lost-reply", title: "the reply is lost", inTable: true, trials: perScheme(
	func(r *run) { r.retryWith() },
	forgetful,
	once("The retry has the same address, XID and arguments, so the cache answers it with the stored reply."),
	once("The retry has the clerk's last sequence number, so the server answers it with the stored reply."),
	once("The retry has its slot's last sequence number, so the server answers it with the stored reply."),
	once("The retry has the same address, XID and arguments, so the server answers it with the reply that it keeps with the data."),
)}

var duplicate = experiment{name: "duplicate", title: "a copy arrives while it runs", inTable: true, trials: perScheme(
	copyWhileRunning,
	forgetful,
	once("The cache knows that the call is running. The copy waits for it, and gets the same reply."),
	once("The write and its sequence number are one step in the store, so the copy finds the number used."),
	once("The write and its slot's number are one step in the store, so the copy finds the number used."),
	once("The write and its reply are one step in the store, so the copy finds the reply."),
)}

var lateCopy = experiment{name: "late-copy", title: "a copy arrives after a newer write", inTable: true, trials: perScheme(
	copyAfterNewerWrite,
	twice("The old write runs again, and overwrites the newer one."),
	once("The cache still has the old write's reply, and sends that instead of running it."),
	once("The clerk has moved on to a higher number. Its ack freed the old reply, but not the knowledge that the number is used."),
	once("The slot has moved on to a higher number, so the copy is stale."),
	once("The store still has the old write's reply, and sends that instead of running it."),
)}

var newPort = experiment{name: "new-port", title: "the retry comes from another port", inTable: true, trials: perScheme(
	func(r *run) { r.retryWith(fault.Fault{Action: fault.NewPort}) },
	forgetful,
	twice("The port is part of the cache's key, so after a reconnect or a NAT's change the retry looks like another client's call."),
	once("A clerk is known by the id in its arguments, wherever it calls from."),
	once("A session is known by the id in its arguments, wherever it calls from."),
	twice("A stored reply is also found by the client's port, so the retry looks like another client's call."),
)}

var newXID = experiment{name: "new-xid", title: "the retry has another XID", inTable: true, trials: perScheme(
	func(r *run) { r.retryWith(fault.Fault{Action: fault.NewXID}) },
	forgetful,
	twice("The XID is all that tells a retry from an equal, new call. An application that tries again gets a new one."),
	once("The sequence number names the write, whatever its XID."),
	once("The slot and its sequence number name the write, whatever its XID."),
	twice("A stored reply is also found by the XID, so the retry looks like a new call."),
)}

var eviction = experiment{name: "eviction", title: "other calls push it out of the cache", inTable: true, trials: perScheme(
	retryAfterOtherCalls,
	forgetful,
	twice("The cache cannot know which replies have arrived. It drops the oldest, and that was the one still needed."),
	once("A reply is kept until its own clerk moves on. The other calls ran under another clerk."),
	once("A reply is kept until its own slot is used again. The other calls ran in another slot."),
	twice("The stored cache has the same bounds as the one in memory, and drops the oldest reply in the same way."),
)}

var crash = experiment{name: "crash", title: "the server crashes before replying, with --data", inTable: true, trials: perScheme(
	func(r *run) {
		server := r.mortal()
		c := r.client(clientLane, r.proxy("", server.address))
		r.readBack(c, r.retryAfter(c, appendX, server.crash))
	},
	forgetful,
	twice("The write was on the disk, but its reply was only in memory."),
	once("The write and the clerk's reply reached the disk in one batch."),
	once("The write and the slot's reply reached the disk in one batch."),
	once("The write and its reply reached the disk in one batch."),
)}

var expiry = experiment{name: "expiry", title: "the client is silent past the TTL and the lease", inTable: true, trials: perScheme(
	retryAfterSilence,
	forgetful,
	twice("The cache has let the reply go, and takes the retry for a new call."),
	twice("A clerk needs no introduction, so one that was forgotten looks like a new one."),
	once("A session must be opened, so the server knows when it has forgotten one. It refuses, and the client reports that it cannot know."),
	twice("The stored cache has the same TTL as the one in memory."),
)}
