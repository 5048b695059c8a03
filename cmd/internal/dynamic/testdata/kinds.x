/* Every kind of type, for the tests. */

enum color { RED = 1, GREEN = 2, CRIMSON = 1, DARK = -5 };
typedef string name<8>;
typedef opaque blob<>;
typedef opaque tag[3];
typedef int    pair[2];
typedef int    few<2>;
typedef int    *maybe;
typedef maybe  *maybe_maybe;

struct node { int n; node *next; };
struct tree { tree *left; tree *right; int n; };

union paint switch (color color) {
case RED:   name red;
case GREEN: void;
};

union chain switch (bool more) {
case TRUE:  chain *rest;
case FALSE: void;
};

union wide switch (unsigned int which) {
case 4294967295: hyper last;
default:         name other;
};

struct everything {
	int i; unsigned int u; hyper h; unsigned hyper uh;
	float f; double d; quadruple q; bool b;
	color c; name s; blob o; tag t; pair p; few a; maybe_maybe m;
	node *list; tree *tree; paint paints<>; chain chain; wide wide;
};

program FIRST {
	version ONE {
		void EVERYTHING(everything) = 1;
		void INT(int) = 2;
		void UINT(unsigned int) = 3;
		void HYPER(hyper) = 4;
		void UHYPER(unsigned hyper) = 5;
		void FLOAT(float) = 6;
		void DOUBLE(double) = 7;
		void QUADRUPLE(quadruple) = 8;
		void BOOL(bool) = 9;
		void COLOR(color) = 10;
		void NAME(name) = 11;
		void BLOB(blob) = 12;
		void TAG(tag) = 13;
		void PAIR(pair) = 14;
		void FEW(few) = 15;
		void MAYBE(maybe_maybe) = 16;
		void NODE(node) = 17;
		void TREE(tree) = 18;
		void PAINT(paint) = 19;
		void WIDE(wide) = 20;
		void TWO_ARGS(int, paint) = 21;
		void AGAIN(void) = 22;
		void SHARED(void) = 23;
	} = 1;
	version TWO {
		void AGAIN(void) = 22;
	} = 2;
} = 0x20000001;

program SECOND {
	version OTHER {
		void SHARED(void) = 23;
	} = 1;
} = 0x20000002;
