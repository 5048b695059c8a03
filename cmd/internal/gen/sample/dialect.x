/* What rpcgen refuses, or turns into C that does not compile. */

typedef quadruple wide;

/* A list as a union, as in RFC 4506, section 4.19. */
union chain switch (bool more) {
case TRUE:
	struct {
		int item;
		chain rest;
	} link;
case FALSE:
	void;
};

typedef forest forest<>;

struct twice {
	list *maybe_list;
	list lists<>;
};

/* Four bytes on the wire can stand for 64 KiB of memory. */
union roomy switch (int k) {
case 1:
	opaque page[65536];
default:
	void;
};

typedef roomy rooms<>;

struct room_list {
	roomy room;
	room_list *next;
};

program SAMPLE_PROG {
	version SAMPLE_V1 {
		/* JOIN repeats a text. */
		string JOIN(string, unsigned, label) = 1;
		list REVERSE(list) = 2;
		void FORGET(by_enum) = 3;
		label SHORTEN(string) = 4;
	} = 1;
} = 0x20004B57;
