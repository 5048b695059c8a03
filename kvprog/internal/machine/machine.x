/*
 * What the machine is told, what it answers and what it remembers. These
 * encodings are in logs, data directories and backups: never change one. A new
 * layout takes a new format number.
 */

/* The format of the commands and records below, but for those of the stored cache. */
const FORMAT = 1;

/* The format of the stored cache's commands and records. */
const CACHE_FORMAT = 2;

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
	TICK           = 7, /* keeper */
	CACHED_WRITE   = 8, /* write, room, limits, call, cache_limits */
	AGE_CACHE      = 9  /* horizon, and a count of milliseconds for the next step */
};

/* A call of version 1, by what its copies have in common. */
struct call {
	opaque         digest[16]; /* callid.Stock, with the client's port taken as 0 */
	unsigned hyper host;       /* XXH64 of the transport's name and the client's IP address */
	unsigned int   port;
	unsigned int   max_reply;  /* the most bytes of results that its transport carries */
};

/* How to store a call's reply. With a ttl_ms of 0 it is not stored. */
struct cache_limits {
	unsigned int   ttl_ms;
	bool           any_port; /* a copy may come from another port */
	unsigned hyper entries;
	unsigned hyper bytes;
};

/*
 * A command holds everything that its result depends on, but for the state. It is
 * logged or sent behind the number of its format: as it stands here in format 2,
 * and as a command1 in format 1.
 */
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
	call           call;
	cache_limits   cache_limits;
	unsigned hyper horizon; /* the time on the cache's clock that its sender has waited for */
};

/* The fields of a command that format 1 has. */
struct command1 {
	kind           kind;
	limits         limits;
	unsigned int   room;
	client_id      client;
	unsigned int   slot;
	unsigned hyper seq;
	unsigned hyper ack;
	unsigned int   count;
	unsigned hyper keeper;
	write          write;
};

/* Where a result came from. */
enum origin {
	FRESH    = 0,
	REPLAYED = 1, /* from a slot, or from the stored cache */
	WAITED   = 2  /* likewise, but the write was not yet final when this copy came */
};

/* The result of a command. */
struct result {
	int            status; /* a kv_status, or NoRoom or NeedsCall of machine.go */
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

/* A reply in the stored cache. */
struct cached_reply {
	unsigned hyper number;  /* which rises with each that is stored or replayed */
	opaque         key[16]; /* the call's digest, with its port XORed into the first four bytes */
	unsigned hyper caller;  /* the call's host, XOR its port; for any_port, both take the port as 0 */
	unsigned hyper expires; /* on the cache's clock */
	unsigned int   ttl_ms;
	int            status;
	unsigned hyper revision;
	opaque         value<1048576>;
};

enum cache_event_kind {
	STORED  = 1,
	REMOVED = 2
};

/* A page of the cache's journal is these, end to end. A replay is one of each. */
union cache_event switch (cache_event_kind kind) {
case STORED:
	cached_reply reply;
case REMOVED:
	unsigned hyper number;
};

/* The counters of the stored cache. Its clock is in milliseconds. */
struct cache_marks {
	unsigned hyper last;    /* the number of the reply that was last stored or replayed */
	unsigned hyper pages;   /* the number of the page that was last closed */
	unsigned hyper now;     /* the time that has surely passed */
	unsigned hyper horizon; /* the time after the clock's next step */
	unsigned hyper evicted; /* the latest time at which an evicted reply would have expired */
};

/* All of the stored cache but its closed pages. */
struct cache_head {
	cache_marks marks;
	opaque      open_page<2048>;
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
