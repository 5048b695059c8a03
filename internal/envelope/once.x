/*
 * The envelope of package once. It carries a call to any other program, with the
 * numbers that let a server run that call at most once.
 *
 * A session is one slot: it carries one call at a time, under numbers that rise.
 * A client opens as many sessions as it has calls in flight.
 *
 * Clients and servers of different releases meet: add to this, and change nothing in it.
 */

/* 128 random bits that the server chose, so that no late ONCE_OPEN revives a session. */
typedef opaque once_session_id[16];

/*
 * Ends all arguments and results: the CRC-32 (as in zlib) of their bytes before it. One
 * flipped bit in a number would make a copy a new call. A call whose check is wrong gets
 * ONCE_RETRY, and a client takes results whose check is wrong for the same.
 */
typedef unsigned int once_check;

enum once_status {
	/* These settle a call, and every copy of it gets the same outcome. */
	ONCE_OK          = 0,
	ONCE_FAILED      = 1,  /* the inner call failed, and its work was rolled back */
	ONCE_FULL        = 2,  /* the server is at a limit, and nothing ran */

	/* These say nothing of other copies of the call, earlier or later. */
	ONCE_RETRY       = 16, /* send it again under the same number */
	ONCE_BADSESSION  = 17, /* the session has ended, or is another user's */
	ONCE_STALE       = 18, /* the session has taken a higher number */
	ONCE_MISORDERED  = 19, /* the number is 0 */
	ONCE_FALSE_RETRY = 20, /* another call has taken this number */
	ONCE_USE_TCP     = 21  /* the stored outcome does not fit this transport */
};

struct once_open_args {
	once_check check;
};

struct once_session_args {
	once_session_id session;
	once_check      check;
};

struct once_lease {
	once_session_id session;
	unsigned hyper  lease_ms; /* the session lasts at least this long after each use */
};

union once_lease_result switch (once_status status) {
case ONCE_OK:
	once_lease lease;
default:
	void;
};

struct once_lease_reply {
	once_lease_result result;
	once_check        check;
};

struct once_close_reply {
	once_status status;
	once_check   check;
};

struct once_call_args {
	once_session_id session;
	unsigned hyper  seq; /* above that of the session's last call */
	unsigned int    prog;
	unsigned int    vers;
	unsigned int    proc;
	opaque          args<>;
	once_check      check;
};

/* A reply other than success, as in RFC 5531. */
struct once_error {
	unsigned int stat; /* an accept_stat, or a reject_stat plus 0x80000000 */
	unsigned int low;  /* the versions on offer, after a mismatch */
	unsigned int high;
	unsigned int auth; /* an auth_stat, after AUTH_ERROR */
};

union once_outcome switch (once_status status) {
case ONCE_OK:
	opaque results<>;
case ONCE_FAILED:
	once_error failure;
default:
	void;
};

struct once_call_reply {
	once_outcome outcome;
	once_check   check;
};

program ONCE_PROG {
	version ONCE_V1 {
		void             ONCE_NULL(void)               = 0;
		once_lease_reply ONCE_OPEN(once_open_args)     = 1;
		once_lease_reply ONCE_RENEW(once_session_args) = 2;
		once_close_reply ONCE_CLOSE(once_session_args) = 3;
		once_call_reply  ONCE_CALL(once_call_args)     = 4;
	} = 1;
} = 0x204F4E43;
