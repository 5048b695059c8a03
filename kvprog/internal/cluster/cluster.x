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
	unsigned int   format;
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
	opaque         commands<>; /* envelopes, end to end; none asks for a barrier */
};

enum fate {
	COMMITTED  = 0,
	DECLINED   = 1, /* it is not in the log */
	NEW_TICKET = 2, /* likewise: send it with the ticket in the number */
	IN_DOUBT   = 3
};

struct receipt {
	fate           fate;
	unsigned hyper number;    /* after a barrier, the index that a read must have */
	opaque         results<>; /* one for each command, end to end */
};

enum progress {
	DONE    = 0,
	AGAIN   = 1, /* not yet: ask the leader again */
	REFUSED = 2
};

/* The answer to a change of members. Asking twice does no harm. */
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
	} = 1;
} = 0x20004B57;
