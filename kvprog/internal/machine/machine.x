/*
 * What the machine is told, what it answers and what it remembers. These
 * encodings are in logs, data directories and backups: never change one. A new
 * layout takes a new format number.
 */

/* The format of the commands and records below. */
const FORMAT = 1;

/* Who a call says it is. A clerk's id fills the first eight bytes. */
struct client_id {
	bool   session;
	opaque id[16];
};

/* One of kv.x's writes. The fields that its op does not use are zero. */
struct write {
	int            op; /* a kv_op */
	string         key<1024>;
	opaque         value<1048576>;
	opaque         verifier[8];
	unsigned hyper revision;
};

/* The limits travel with a command, so that every replica gives one verdict. */
struct limits {
	unsigned hyper bytes;       /* live keys and values */
	unsigned hyper reply_bytes; /* values in stored replies */
	unsigned int   clerks;
	unsigned int   sessions;
};

/* What a command does, and the fields that it uses. */
enum kind {
	WRITE          = 1, /* write, room, limits */
	NUMBERED_WRITE = 2, /* those, and client, slot, seq and a clerk's ack */
	RENEW          = 3, /* client, and a clerk's ack */
	OPEN           = 4, /* client, limits, and a count of slots */
	CLOSE          = 5, /* client */
	RESERVE_IDS    = 6, /* count */
	TICK           = 7  /* keeper */
};

/* A command holds everything that its result depends on, but for the state. */
struct command {
	kind           kind;
	limits         limits;
	unsigned int   room; /* the most bytes that the reply may take */
	client_id      client;
	unsigned int   slot;
	unsigned hyper seq;
	unsigned hyper ack;
	unsigned int   count;
	unsigned hyper keeper; /* whose clock a tick comes from */
	write          write;
};

/* A command as it is logged or sent. One of a newer format does not decode. */
union envelope switch (unsigned int format) {
case FORMAT:
	command command;
};

/* Where a result came from. */
enum origin {
	FRESH    = 0,
	REPLAYED = 1, /* from a slot */
	WAITED   = 2  /* from a slot whose write was not yet final when this copy came */
};

/* The answer to a command. */
struct result {
	int            status; /* a kv_status; but 10 says that the command lacked room */
	origin         origin;
	unsigned hyper number; /* a write's revision, the last id reserved, or the room that is needed */
	opaque         value<1048576>;
};

/* What a key holds. */
struct entry {
	unsigned hyper revision;
	bool           created; /* by a CREATE, whose verifier follows */
	opaque         verifier[8];
	opaque         value<1048576>;
};

/* A clerk or a session, without its slots. */
struct client {
	unsigned int   slots;
	unsigned hyper heard; /* the tick in which a call last named it */
};

/* The last write that a slot took, and its reply. */
struct slot {
	unsigned hyper seq;
	unsigned hyper digest; /* XXH64 of the encoded write */
	bool           acked;  /* the reply is freed */
	int            status;
	unsigned hyper revision;
	opaque         value<1048576>;
};

/* The counters of a store. */
struct marks {
	unsigned hyper revision; /* the last one given */
	unsigned hyper id;       /* the last one reserved */
	unsigned hyper keys;
	unsigned hyper bytes;
	unsigned hyper tick;
	unsigned hyper keeper;     /* of the last tick */
	unsigned hyper kept_since; /* that keeper's first tick */
	unsigned hyper applied;    /* the index of the last command in a cluster's log */
};
