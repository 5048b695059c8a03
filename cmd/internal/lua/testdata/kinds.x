/* One of every kind of type, and names that Lua or Wireshark might mind. */

enum kinds_sign { MINUS = -1, PLUS = 1, ALSO_PLUS = 1 };
typedef string kinds_word<8>;
typedef kinds_word procedure;

struct scalars {
	int            i;
	unsigned int   u;
	hyper          h;
	unsigned hyper uh;
	float          f;
	double         d;
	quadruple      q;
	bool           end;
	kinds_sign     sign;
	opaque         fixed[3];
	opaque         bytes<>;
	procedure      word;
};

union choice switch (unsigned int which) {
case 0:
	void;
case 1:
case 0xffffffff:
	int pair[2];
case 2:
	kinds_word words<2>;
};

struct node {
	int   n;
	node *next;
};

struct tree {
	tree *left;
	int   n;
};

program KINDS {
	version ONE {
		void   NOTHING(void)       = 0;
		choice SCALARS(scalars)    = 1;
		node   LIST(int, string)   = 2;
		void   CLIMB(tree)         = 3;
		choice CHOOSE(choice)      = 4;
	} = 1;
} = 0xf0000001;
