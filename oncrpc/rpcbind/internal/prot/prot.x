/*
 * The binding protocols of RFC 1833. The names and the bounds on strings are
 * ours. INDIRECT, and the procedures that convert addresses to one system's
 * socket structures, are left out.
 */

const MAX_STRING = 1024;

/* Version 2 names a transport by its IP protocol number. */
const PROTOCOL_TCP = 6;
const PROTOCOL_UDP = 17;

/* A mapping is a registration in version 2, which knows only IPv4 ports. */
struct mapping {
	unsigned int program_number;
	unsigned int version_number;
	unsigned int protocol;
	unsigned int port;
};

struct mapping_node {
	mapping      mapping;
	mapping_node *next;
};

struct mapping_list {
	mapping_node *head;
};

/* A universal address, as RFC 5665 writes it. Empty means "not registered". */
typedef string universal<MAX_STRING>;

/* A binding is a registration in versions 3 and 4. */
struct binding {
	unsigned int program_number;
	unsigned int version_number;
	string       netid<MAX_STRING>;
	string       address<MAX_STRING>;
	string       owner<MAX_STRING>;
};

struct binding_node {
	binding      binding;
	binding_node *next;
};

struct binding_list {
	binding_node *head;
};

/* The semantics of a transport. */
const CONNECTIONLESS = 1;
const ORDERLY_STREAM = 3;

/* An endpoint is one way to reach a program, with its transport spelled out. */
struct endpoint_node {
	string        address<MAX_STRING>;
	string        netid<MAX_STRING>;
	unsigned int  semantics;
	string        family<MAX_STRING>;
	string        protocol<MAX_STRING>;
	endpoint_node *next;
};

struct endpoint_list {
	endpoint_node *head;
};

/* How the look-ups of one program, version and transport have gone. */
struct lookup_node {
	unsigned int program_number;
	unsigned int version_number;
	int          found;
	int          missed;
	string       netid<MAX_STRING>;
	lookup_node  *next;
};

/* How the forwarded calls of one procedure have gone. */
struct forward_node {
	unsigned int program_number;
	unsigned int version_number;
	unsigned int procedure_number;
	int          succeeded;
	int          failed;
	int          indirect;
	string       netid<MAX_STRING>;
	forward_node *next;
};

/* Calls are counted by procedure number; sets and unsets only when they succeed. */
struct version_stats {
	int          calls[13];
	int          sets;
	int          unsets;
	lookup_node  *lookups;
	forward_node *forwards;
};

/* The statistics of versions 2, 3 and 4, in that order. */
struct stats {
	version_stats versions[3];
};

/* A call for the portmapper to pass on, which is how clients broadcast one. */
struct forward_args {
	unsigned int program_number;
	unsigned int version_number;
	unsigned int procedure_number;
	opaque       args<>;
};

struct pmap_forward_result {
	unsigned int port;
	opaque       results<>;
};

struct forward_result {
	universal address;
	opaque    results<>;
};

program PROGRAM {
	version V2 {
		void         PMAP_NULL(void)        = 0;
		bool         PMAP_SET(mapping)      = 1;
		bool         PMAP_UNSET(mapping)    = 2;
		unsigned int PMAP_GET_PORT(mapping) = 3;
		mapping_list PMAP_DUMP(void)        = 4;

		pmap_forward_result PMAP_CALL_IT(forward_args) = 5;
	} = 2;

	version V3 {
		void         PING(void)        = 0;
		bool         SET(binding)      = 1;
		bool         UNSET(binding)    = 2;
		universal    GET_ADDR(binding) = 3;
		binding_list DUMP(void)        = 4;
		unsigned int GET_TIME(void)    = 6;

		forward_result CALL_IT(forward_args) = 5;
	} = 3;

	version V4 {
		void          PING(void)             = 0;
		bool          SET(binding)           = 1;
		bool          UNSET(binding)         = 2;
		universal     GET_ADDR(binding)      = 3;
		binding_list  DUMP(void)             = 4;
		unsigned int  GET_TIME(void)         = 6;
		universal     GET_VERS_ADDR(binding) = 9;
		endpoint_list GET_ADDR_LIST(binding) = 11;
		stats         GET_STAT(void)         = 12;

		/* The RFC calls it BCAST in this version. */
		forward_result CALL_IT(forward_args) = 5;
	} = 4;
} = 100000;
