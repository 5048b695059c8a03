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

enum once_status {
	/* These settle a call, and every copy of it gets the same answer. */
	ONCE_OK          = 0,
	ONCE_FAILED      = 1,  /* the inner call failed, and its work was rolled back */
	ONCE_FULL        = 2,  /* the server is at a limit, and nothing ran */

	/* These say nothing of other copies of the call, earlier or later. */
	ONCE_RETRY       = 16, /* send it again under the same number */
	ONCE_BADSESSION  = 17, /* the session has ended, or is another user's */
	ONCE_STALE       = 18, /* the session has taken a higher number */
	ONCE_MISORDERED  = 19, /* the number is 0 */
	ONCE_FALSE_RETRY = 20, /* another call has taken this number */
	ONCE_USE_TCP     = 21  /* the stored answer does not fit this transport */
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

struct once_call_args {
	once_session_id session;
	unsigned hyper  seq; /* above that of the session's last call */
	unsigned int    prog;
	unsigned int    vers;
	unsigned int    proc;
	opaque          args<>;
};

/* A reply other than success, as in RFC 5531. */
struct once_error {
	unsigned int stat; /* an accept_stat, or a reject_stat plus 0x80000000 */
	unsigned int low;  /* the versions on offer, after a mismatch */
	unsigned int high;
	unsigned int auth; /* an auth_stat, after AUTH_ERROR */
};

union once_answer switch (once_status status) {
case ONCE_OK:
	opaque results<>;
case ONCE_FAILED:
	once_error failure;
default:
	void;
};

program ONCE_PROG {
	version ONCE_V1 {
		void              ONCE_NULL(void)             = 0;
		once_lease_result ONCE_OPEN(void)             = 1;
		once_lease_result ONCE_RENEW(once_session_id) = 2;
		once_status       ONCE_CLOSE(once_session_id) = 3;
		once_answer       ONCE_CALL(once_call_args)   = 4;
	} = 1;
} = 0x204F4E43;
