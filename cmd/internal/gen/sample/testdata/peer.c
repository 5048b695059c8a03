/*
 * The C side of the tests, over rpcgen's codecs for portable.x.
 *
 *   peer write   writes the example value
 *   peer copy    decodes values until its input ends, and writes each again
 */
#include <stdio.h>
#include <string.h>

#include "portable.h"

static int write_example(XDR *out)
{
	short shorts[] = {-2, 3};
	bool_t flags[] = {TRUE, FALSE, TRUE};
	label names[] = {"", "abcde"};
	int maybe = 11;
	scalars numbers = {-1, 0xfffffffe, -0x100000002LL, 0xfedcba9876543210ULL, 1.5f, -0.1, TRUE, BLUE};
	node second = {2, NULL}, first = {1, &second};
	middle inner = {3, NULL, 4}, outer = {1, &inner, 2};
	tree left = {NULL, 1, NULL}, right = {NULL, 3, NULL}, root = {&left, 2, &right};
	everything v = {
		.numbers = numbers,
		.c = {'a', 200, -300, 70000, 7, 8, 1ULL << 40, {'x', 'y'}, {2, shorts}, {3, "obj"}, {.c = "8 bytes!"}},
		.runs = {"h\xc3\xa9llo", {2, "\0\xff"}, {1, 2, 3}, {4, -5}, {3, flags}, {1, &numbers}},
		.named = {9, {4, "blob"}, {1, 2, 3, 4, 5}, {6, -7}, {2, names}, GREEN},
		.e = {GREEN, {.name = "leaf"}},
		.i = {42, {.other = 2.5}},
		.u = {0xfffffffe, {.maybe = &maybe}},
		.b = {TRUE, {.inner = {BLUE}}},
		.items = &first,
		.mid = &outer,
		.root = &root,
	};
	return xdr_everything(out, &v);
}

static int copy(XDR *out)
{
	XDR in;
	xdrstdio_create(&in, stdin, XDR_DECODE);
	while (ungetc(getchar(), stdin) != EOF) {
		everything v = {0};
		if (!xdr_everything(&in, &v) || !xdr_everything(out, &v))
			return 0;
	}
	return 1;
}

int main(int argc, char **argv)
{
	XDR out;
	xdrstdio_create(&out, stdout, XDR_ENCODE);
	return !(argc == 2 && (strcmp(argv[1], "write") == 0 ? write_example(&out) : copy(&out)));
}
