/*
 * What nodes say to each other, besides Raft's own messages. Nodes of different
 * releases meet during an upgrade: add to this, and change nothing in it.
 */

const MAX_MEMBERS = 15;
const MAX_NAME    = 63;
const MAX_ADDRESS = 300;

/* A random number that names a cluster or a data directory. Zeros name none. */
typedef opaque token[16];

typedef string node_name<MAX_NAME>;

/* A member is a data directory: the same name on a new one is a stranger. */
struct member {
	node_name name;
	token     directory;
	string    address<MAX_ADDRESS>;
	bool      voter;
};

/* Opens a connection for Raft. The node that is called answers with its own. */
struct greeting {
	token cluster;
	token directory; /* of the node that is called */
};

/* Begins a snapshot. A backup follows. */
struct snapshot_header {
	unsigned int   format; /* that the cluster had agreed */
	unsigned hyper applied;
};

/* What a node knows of itself. */
struct report {
	member         self;
	token          cluster; /* none while it waits to found or join one */
	bool           leads;
	unsigned hyper term;
	unsigned hyper last_index;
	unsigned hyper applied_index;
	member         members<MAX_MEMBERS>;
	node_name      listed<MAX_MEMBERS>; /* the names that it was started with */
};

/*
 * A follower's request. The ticket is good on one connection only, so a copy
 * that is sent again over another does not run.
 */
struct proposal {
	token          cluster;
	unsigned hyper ticket;
	opaque         commands<>; /* envelopes, end to end; none asks for the index of a read */
};

enum outcome {
	COMMITTED  = 0,
	DECLINED   = 1, /* it is not in the log */
	NEW_TICKET = 2, /* likewise: send it with the ticket in the number */
	IN_DOUBT   = 3
};

struct receipt {
	outcome        outcome;
	unsigned hyper number;    /* for a read, the index that it must have applied */
	opaque         results<>; /* one for each command, end to end; for a read, a commit_point or nothing */
};

/* Says that the leader of a term has committed its own entry at an index. */
struct commit_point {
	unsigned hyper term;
	unsigned hyper index;
};

enum notice_kind {
	AGREE  = 1, /* every member reads this format, from now on */
	DIGEST = 2  /* every member takes a digest of its state here */
};

/*
 * An entry of the log that is for the nodes, and not for the machine. It is of
 * format 2. Its data is a zero, where commands have their format, and then this.
 */
union notice switch (notice_kind kind) {
case AGREE:
	unsigned int format;
case DIGEST:
	void;
};

/* A hash of all the state as of an index. */
struct state_digest {
	unsigned hyper index; /* 0 if there is none */
	unsigned hyper sum;
};

/* How a leader sees a follower. */
struct follower {
	node_name      name;
	unsigned hyper behind; /* the committed entries that it lacks */
	unsigned hyper lag_ms; /* for how long it has lacked some */
	bool           stuck;
};

/* What a node of format 2 or later adds to its report. */
struct details {
	string       version<MAX_ADDRESS>;
	unsigned int newest_format; /* that it reads */
	unsigned int agreed_format;
	state_digest digest;
	follower     followers<MAX_MEMBERS>; /* if it leads */
};

enum progress {
	DONE    = 0,
	AGAIN   = 1, /* not yet: ask the leader again */
	REFUSED = 2
};

/* The reply to a change of members. Asking twice does no harm. */
struct ruling {
	progress progress;
	string   reason<>;
};

program PEER_PROG {
	version PEER_V1 {
		void    PEER_NULL(void)        = 0;
		report  PEER_REPORT(void)      = 1;
		receipt PEER_PROPOSE(proposal) = 2;
		ruling  PEER_ADD(member)       = 3; /* by name and address */
		ruling  PEER_REMOVE(member)    = 4; /* by name and directory */
		details PEER_DETAILS(void)     = 5;
	} = 1;
} = 0x20004B57;
