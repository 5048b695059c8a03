/* Every kind of type that rpcgen knows too. */

const SMALL = 5;

enum color { RED = 1, GREEN = 2, BLUE = -7 };

typedef unsigned int counter;
typedef string label<SMALL>;
typedef opaque blob<>;
typedef opaque digest[5];
typedef hyper pair[2];
typedef label labels<3>;
typedef color shade;

struct scalars {
	int i;
	unsigned int u;
	hyper h;
	unsigned hyper uh;
	float f;
	double d;
	bool b;
	color c;
};

/* C's own types. Each number but the 64-bit ones takes 4 bytes. */
struct c_types {
	char c;
	unsigned char uc;
	short s;
	long l;
	unsigned bare;
	u_int ui;
	uint64_t big;
	char chars[2];
	short shorts<>;
	netobj object;
	des_block block;
};

struct sequences {
	string text<>;
	opaque bytes<SMALL>;
	opaque three[3];
	int fixed[2];
	bool flags<SMALL>;
	scalars records<>;
};

struct typedefs {
	counter n;
	blob data;
	digest sum;
	pair both;
	labels names;
	shade tint;
};

union by_enum switch (color c) {
case RED:
case GREEN:
	label name;
case BLUE:
	void; /* blue has no name */
};

union by_int switch (int k) {
case -1:
	pair both;
case 0:
	void;
default:
	double other;
};

union by_unsigned switch (counter k) {
case 0xfffffffe:
	int *maybe;
default:
	void;
};

union by_bool switch (bool set) {
case TRUE:
	by_enum inner;
};

typedef struct node *list;

struct node {
	int value;
	list next;
};

/* A list whose link is not its last field. */
struct middle {
	int before;
	struct middle *next;
	int after;
};

struct tree {
	struct tree *left;
	int value;
	struct tree *right;
};

struct everything {
	scalars numbers;
	c_types c;
	sequences runs;
	typedefs named;
	by_enum e;
	by_int i;
	by_unsigned u;
	by_bool b;
	list items;
	middle *mid;
	tree *root;
	counter *absent;
};
