/*
 * rpcload: a closed-loop load generator for the KV program, and for Redis.
 * It talks to 127.0.0.1 only, checks every reply and prints one line of JSON.
 * With --large its values are 1 MiB, and it makes one call at a time on TCP.
 * With --turns it warms up, prints "ready", and measures once for each byte on its input.
 *
 * It polls rather than sleeps, so that no server pays for waking it. "cpu" is
 * therefore close to 1; "busy" is the share of time in which it had work.
 */
#include "common.h"

#include <getopt.h>
#include <sys/epoll.h>
#include <sys/random.h>

enum { KEYS = 10000, MAX_SOCKETS = 1000, MAX_DEPTH = 256, MAX_CALL = 192, MAX_REPLY = 576 };
enum { MAX_SEGMENTS = 64, RESENT = 4096, SUB_BITS = 7 };
enum { LARGE_KEYS = 16, LARGE_LEN = 1 << 20, LARGE_SAMPLE = 64 };
enum op { OP_NULL, OP_GET, OP_PUT, OP_SESSION_PUT, OP_OPEN };
enum order { UP, SWAPPED, RANDOM };

#define MS 1000000LL
#define RETRANSMIT (200 * MS)
#define GIVE_UP (5000 * MS)

struct call {
	bool out;
	uint32_t xid;
	const char *key;
	uint64_t seq;
	int64_t began, sent;
};

struct conn {
	int fd, next, have; /* next: the slot that an in-order reply would answer */
	uint32_t xid;
	uint8_t session[16], in[16384];
	struct call *calls;
};

static const char *const op_names[] = {"null", "get", "put", "session-put"};
static bool udp = true, resp, gso = true, large;
static enum order order;
static int nconns = 1, depth = 1, epfd;
static struct conn *conns;
static char keys[KEYS][KEY_LEN + 1];
static uint32_t resent[RESENT]; /* XIDs that may be answered twice */
static uint64_t retransmits;

/* Calls of one size, waiting to go out on one socket. */
static uint8_t batch[MAX_DEPTH * MAX_CALL];
static int batch_len, batch_calls;

/* A phase ends at its deadline or, if it fills the store, after one call per key. */
static struct phase {
	enum op op;
	bool fill;
	int64_t now, deadline, elapsed, busy;
	uint64_t started, done, latency[64 << SUB_BITS];
} ph;

static int64_t clock_ns(clockid_t clock)
{
	struct timespec t;
	check(clock_gettime(clock, &t), "clock_gettime");
	return t.tv_sec * 1000 * MS + t.tv_nsec;
}

/* Latencies go into buckets that are under 1% wide. */
static void record(uint64_t ns)
{
	int shift = 63 - __builtin_clzll(ns | 1 << SUB_BITS) - SUB_BITS;
	ph.latency[(shift << SUB_BITS) + (ns >> shift)]++;
}

static double quantile_us(double q)
{
	int i = 0;
	for (uint64_t seen = 0; (seen += ph.latency[i]) < q * ph.done;)
		i++;
	int shift = i >> SUB_BITS ? (i >> SUB_BITS) - 1 : 0;
	return (i - (shift << SUB_BITS) + 0.5) * (1ULL << shift) / 1e3;
}

static uint8_t *encode_rpc(uint8_t *start, const struct conn *c, const struct call *call)
{
	static const uint32_t procs[] = {0, 1, 2, 2, 3};
	uint32_t version = ph.op >= OP_SESSION_PUT ? 3 : 1;
	uint32_t header[] = {call->xid, 0, 2, 0x20004B56, version, procs[ph.op], 0, 0, 0, 0};
	uint8_t *p = udp ? start : start + 4;

	for (int i = 0; i < 10; i++)
		p = put32(p, header[i]);
	if (ph.op == OP_SESSION_PUT) {
		p = put32(mempcpy(p, c->session, 16), call - c->calls);
		p = put32(put32(p, call->seq >> 32), call->seq);
		p = put32(p, 2); /* KV_OP_PUT */
	}
	if (ph.op == OP_OPEN)
		p = put32(p, depth);
	else if (ph.op != OP_NULL)
		p = mempcpy(put32(p, KEY_LEN), call->key, KEY_LEN);
	if (ph.op == OP_PUT || ph.op == OP_SESSION_PUT)
		p = put_value(put32(p, VALUE_LEN), call->key);
	if (!udp)
		put32(start, LAST_FRAGMENT | (p - start - 4));
	return p;
}

#define TEXT(p, s) mempcpy(p, s, sizeof(s) - 1)

static uint8_t *encode_resp(uint8_t *p, const struct call *call)
{
	if (ph.op == OP_NULL)
		return TEXT(p, "*1\r\n$4\r\nPING\r\n");
	p = ph.op == OP_GET ? TEXT(p, "*2\r\n$3\r\nGET\r\n") : TEXT(p, "*3\r\n$3\r\nSET\r\n");
	p = mempcpy(TEXT(p, "$16\r\n"), call->key, KEY_LEN);
	if (ph.op == OP_PUT)
		p = put_value(TEXT(p, "\r\n$64\r\n"), call->key);
	return TEXT(p, "\r\n");
}

static void enqueue(struct conn *c, struct call *call)
{
	uint8_t *p = batch + batch_len;
	batch_len = (resp ? encode_resp(p, call) : encode_rpc(p, c, call)) - batch;
	batch_calls++;
	call->sent = ph.now;
}

/* With GSO the kernel cuts each message into calls; the server gets plain datagrams. */
static void send_datagrams(int fd)
{
	static struct mmsghdr msgs[MAX_DEPTH];
	static struct iovec iov[MAX_DEPTH];
	struct segment control;
	int size = batch_len / batch_calls, step = gso ? size * MAX_SEGMENTS : size, n = 0;

	for (int at = 0; at < batch_len; at += step, n++) {
		iov[n] = (struct iovec){batch + at, MIN(step, batch_len - at)};
		msgs[n].msg_hdr = (struct msghdr){.msg_iov = &iov[n], .msg_iovlen = 1};
		if (gso)
			set_segment(&msgs[n].msg_hdr, &control, size);
	}
	for (int i = 0; i < n;)
		i += check(sendmmsg(fd, msgs + i, n - i, 0), "sendmmsg");
}

static void flush(struct conn *c)
{
	if (udp && batch_calls > 1)
		send_datagrams(c->fd);
	else if (batch_calls && check(send(c->fd, batch, batch_len, MSG_NOSIGNAL), "send") < batch_len)
		die("the server does not read");
	batch_len = batch_calls = 0;
}

/* SWAPPED is what libtirpc sends on TCP. RANDOM is a bijection, so no XID comes twice. */
static uint32_t xid_of(uint32_t count)
{
	if (order == RANDOM) {
		count = (count ^ count >> 16) * 0x7feb352dU;
		count = (count ^ count >> 15) * 0x846ca68bU;
		return count ^ count >> 16;
	}
	return order == SWAPPED ? __builtin_bswap32(-count) : count;
}

static void start(struct conn *c, struct call *call)
{
	static uint64_t random = 1;

	if (ph.fill && ph.started == KEYS)
		return;
	random = random * 6364136223846793005ULL + 1442695040888963407ULL;
	call->key = keys[ph.fill ? ph.started : (random >> 32) % KEYS];
	call->xid = xid_of(c->xid++);
	call->seq += ph.op == OP_SESSION_PUT;
	call->began = ph.now;
	call->out = true;
	ph.started++;
	enqueue(c, call);
}

static void finish(struct conn *c, struct call *call)
{
	c->next = call + 1 == c->calls + depth ? 0 : call + 1 - c->calls;
	call->out = false;
	ph.done++;
	record(ph.now - call->began);
	if (ph.now < ph.deadline)
		start(c, call);
}

static void expect(bool ok, const char *what, const uint8_t *reply, int len)
{
	if (ok)
		return;
	fprintf(stderr, "rpcload: wrong reply: %s:", what);
	for (int i = 0; i < MIN(len, 128); i++)
		fprintf(stderr, i % 4 ? "%02x" : " %02x", reply[i]);
	fputc('\n', stderr);
	exit(1);
}

static struct call *find(struct conn *c, uint32_t xid)
{
	for (int i = c->next; i < c->next + depth; i++) {
		struct call *call = &c->calls[i < depth ? i : i - depth];
		if (call->out && call->xid == xid)
			return call;
	}
	return NULL;
}

static bool was_resent(uint32_t xid)
{
	for (uint64_t i = 0; i < MIN(retransmits, RESENT); i++)
		if (resent[i] == xid)
			return true;
	return false;
}

static void on_rpc(struct conn *c, const uint8_t *reply, int len)
{
#define EXPECT(ok, what) expect(ok, what, reply, len)
	EXPECT(len >= 24 && get32(reply + 4) == 1, "not an RPC reply");
	struct call *call = find(c, get32(reply));
	if (!call) {
		EXPECT(was_resent(get32(reply)), "XID not outstanding");
		return;
	}
	EXPECT(get32(reply + 8) == 0, "not accepted");
	EXPECT(get32(reply + 16) <= 400, "verifier too long");
	const uint8_t *p = reply + 24 + (get32(reply + 16) + 3) / 4 * 4;
	int left = reply + len - p;
	EXPECT(left >= 0 && get32(p - 4) == 0, "not SUCCESS");

	if (ph.op == OP_NULL) {
		EXPECT(left == 0, "NULL has a result");
	} else {
		EXPECT(left >= 4 && get32(p) == 0, "not KV_OK");
		if (ph.op == OP_OPEN) {
			EXPECT(left == 28 && (int)get32(p + 20) == depth, "slots not granted");
			memcpy(c->session, p + 4, 16);
		} else {
			uint8_t value[VALUE_LEN];
			int want = ph.op == OP_GET ? put_value(value, call->key) - value : 0;
			EXPECT(left == 16 + want && (int)get32(p + 12) == want, "wrong length");
			EXPECT(get32(p + 4) || get32(p + 8), "revision 0");
			EXPECT(!memcmp(p + 16, value, want), "wrong value");
		}
	}
	finish(c, call);
}

/* on_record and on_resp return the bytes they used: 0 if the reply is incomplete. */
static int on_record(struct conn *c, const uint8_t *in, int have)
{
	uint8_t reply[MAX_REPLY];

	for (int at = 0, len = 0; have - at >= 4;) {
		uint32_t mark = get32(in + at), size = mark & ~LAST_FRAGMENT;
		expect(size <= sizeof reply - len, "record too long", in, have);
		if (have - at - 4 < (int)size)
			break;
		memcpy(reply + len, in + at + 4, size);
		len += size;
		at += 4 + size;
		if (mark & LAST_FRAGMENT) {
			on_rpc(c, reply, len);
			return at;
		}
	}
	return 0;
}

static int on_resp(struct conn *c, const uint8_t *in, int have)
{
	struct call *call = &c->calls[c->next];
	uint8_t want[MAX_REPLY], *end;

	if (ph.op == OP_GET)
		end = TEXT(put_value(TEXT(want, "$64\r\n"), call->key), "\r\n");
	else
		end = ph.op == OP_PUT ? TEXT(want, "+OK\r\n") : TEXT(want, "+PONG\r\n");
	int len = end - want;
	expect(call->out && !memcmp(in, want, MIN(have, len)), "unexpected RESP", in, have);
	if (have < len)
		return 0;
	finish(c, call);
	return len;
}

static void read_stream(struct conn *c)
{
	int n = recv(c->fd, c->in + c->have, sizeof c->in - c->have, MSG_DONTWAIT), at = 0;

	if (n < 0 && errno == EAGAIN)
		return;
	if (check(n, "recv") == 0)
		die("the server closed the connection");
	ph.now = clock_ns(CLOCK_MONOTONIC);
	c->have += n;
	while (at < c->have && (n = (resp ? on_resp : on_record)(c, c->in + at, c->have - at)))
		at += n;
	memmove(c->in, c->in + at, c->have -= at);
}

static void read_datagrams(struct conn *c)
{
	static uint8_t in[MAX_DEPTH][MAX_REPLY];
	static struct mmsghdr msgs[MAX_DEPTH];
	static struct iovec iov[MAX_DEPTH];
	int n;

	for (int i = 0; i < depth && !iov[i].iov_base; i++) {
		iov[i] = (struct iovec){in[i], MAX_REPLY};
		msgs[i].msg_hdr = (struct msghdr){.msg_iov = &iov[i], .msg_iovlen = 1};
	}
	if (depth > 1) {
		n = recvmmsg(c->fd, msgs, depth, MSG_DONTWAIT, NULL);
	} else {
		n = recv(c->fd, in[0], MAX_REPLY, MSG_DONTWAIT);
		msgs[0].msg_len = n;
		n = n < 0 ? n : 1;
	}
	if (n < 0 && errno == EAGAIN)
		return;
	check(n, "recv");
	ph.now = clock_ns(CLOCK_MONOTONIC);
	for (int i = 0; i < n; i++)
		on_rpc(c, in[i], msgs[i].msg_len);
}

static void check_timeouts(void)
{
	for (struct conn *c = conns; c < conns + nconns; c++) {
		for (struct call *call = c->calls; call < c->calls + depth; call++) {
			if (call->out && ph.now - call->began > GIVE_UP)
				die("a call was never answered");
			if (call->out && udp && ph.now - call->sent > RETRANSMIT) {
				resent[retransmits++ % RESENT] = call->xid;
				enqueue(c, call);
			}
		}
		flush(c);
	}
}

/* Makes small calls until the phase's last one is answered. */
static void run_small(void)
{
	static struct epoll_event events[MAX_SOCKETS];
	int64_t checked = ph.now;

	for (struct conn *c = conns; c < conns + nconns; c++) {
		c->next = 0;
		for (int i = 0; i < (ph.op == OP_OPEN ? 1 : depth); i++)
			start(c, &c->calls[i]);
		flush(c);
	}
	while (ph.done < ph.started) {
		int64_t before = ph.now;
		int n = check(epoll_wait(epfd, events, nconns, 0), "epoll_wait");
		for (int i = 0; i < n; i++) {
			(udp ? read_datagrams : read_stream)(events[i].data.ptr);
			flush(events[i].data.ptr);
		}
		ph.now = clock_ns(CLOCK_MONOTONIC);
		ph.busy += n ? ph.now - before : 0;
		if (ph.now - checked > RETRANSMIT / 4) {
			check_timeouts();
			checked = ph.now;
		}
	}
	if (ph.fill && ph.done < KEYS)
		die("the server is too slow to fill");
}

/* Sends or receives exactly len bytes. */
static void transfer(int fd, bool sending, uint8_t *p, int len)
{
	int64_t began = ph.now;

	while (len > 0) {
		int64_t before = ph.now;
		int n = sending ? send(fd, p, len, MSG_DONTWAIT | MSG_NOSIGNAL) : recv(fd, p, len, MSG_DONTWAIT);
		bool idle = n < 0 && errno == EAGAIN;

		ph.now = clock_ns(CLOCK_MONOTONIC);
		if (ph.now - began > GIVE_UP)
			die("a call was never answered");
		if (idle)
			continue;
		if (check(n, sending ? "send" : "recv") == 0)
			die("the server closed the connection");
		ph.busy += ph.now - before;
		p += n;
		len -= n;
	}
}

/* The large value, with room around it for the rest of a PUT; and a reply. */
static uint8_t large_call[MAX_CALL + LARGE_LEN + 2], *const large_value = large_call + MAX_CALL;
static uint8_t large_reply[MAX_REPLY + LARGE_LEN];

/* Sends a header and, right behind it, the first len bytes from large_value. */
static void send_large(int fd, const uint8_t *header, int header_len, int len)
{
	memcpy(large_value - header_len, header, header_len);
	transfer(fd, true, large_value - header_len, header_len + len);
}

/* large_rpc and large_resp make one call, and return where the value is in its reply. */
static const uint8_t *large_rpc(struct conn *c, const char *key, bool put)
{
	uint32_t xid = xid_of(c->xid++), mark = 0;
	uint32_t words[] = {xid, 0, 2, 0x20004B56, 1, put ? 2 : 1, 0, 0, 0, 0, KEY_LEN};
	uint8_t header[MAX_CALL], *p = header + 4, *reply = large_reply;
	int sent = put ? LARGE_LEN : 0, len = 0;

	for (int i = 0; i < 11; i++)
		p = put32(p, words[i]);
	p = mempcpy(p, key, KEY_LEN);
	if (put)
		p = put32(p, LARGE_LEN);
	put32(header, LAST_FRAGMENT | (p - header - 4 + sent));
	send_large(c->fd, header, p - header, sent);

	while (!(mark & LAST_FRAGMENT)) {
		transfer(c->fd, false, header, 4);
		mark = get32(header);
		uint32_t size = mark & ~LAST_FRAGMENT;
		expect(size <= sizeof large_reply - len, "record too long", header, 4);
		transfer(c->fd, false, reply + len, size);
		len += size;
	}
	static const uint8_t accepted[24] = {[3] = 1}; /* REPLY, no verifier, SUCCESS, KV_OK */
	EXPECT(len >= 28 && get32(reply) == xid && !memcmp(reply + 4, accepted, 24), "not KV_OK");
	EXPECT(len == 40 + LARGE_LEN - sent && (int)get32(reply + 36) == len - 40, "wrong length");
	return reply + 40;
}

static const uint8_t *large_resp(struct conn *c, const char *key, bool put)
{
	const char *want = put ? "+OK\r\n" : "$1048576\r\n";
	uint8_t header[MAX_CALL], *p = header;

	p = put ? TEXT(p, "*3\r\n$3\r\nSET\r\n") : TEXT(p, "*2\r\n$3\r\nGET\r\n");
	p = TEXT(mempcpy(TEXT(p, "$16\r\n"), key, KEY_LEN), "\r\n");
	if (put)
		p = TEXT(p, "$1048576\r\n");
	memcpy(large_value + LARGE_LEN, "\r\n", 2);
	send_large(c->fd, header, p - header, put ? LARGE_LEN + 2 : 0);

	int len = strlen(want);
	transfer(c->fd, false, large_reply, len);
	expect(!memcmp(large_reply, want, len), "unexpected RESP", large_reply, len);
	transfer(c->fd, false, large_reply, put ? 0 : LARGE_LEN + 2);
	return large_reply;
}

/*
 * Makes large calls until the phase ends. A value begins and ends with its key. Comparing
 * all of it would cost a good part of a call, so only a phase's first GET does that, and
 * the others compare the ends.
 */
static void run_large(void)
{
	const int end = LARGE_LEN - LARGE_SAMPLE;

	do {
		const char *key = keys[ph.done % LARGE_KEYS];
		int64_t began = ph.now;

		memcpy(large_value, key, KEY_LEN);
		memcpy(large_value + LARGE_LEN - KEY_LEN, key, KEY_LEN);
		const uint8_t *got = (resp ? large_resp : large_rpc)(conns, key, ph.op == OP_PUT);
		if (ph.op == OP_GET) {
			bool same = !memcmp(got, large_value, ph.done ? LARGE_SAMPLE : LARGE_LEN) &&
				    !memcmp(got + end, large_value + end, LARGE_SAMPLE);
			expect(same, "wrong value", got, LARGE_LEN);
		}
		ph.done++;
		record(ph.now - began);
	} while (ph.fill ? ph.done < LARGE_KEYS : ph.now < ph.deadline);
}

static void run(enum op op, double seconds, bool fill)
{
	int64_t began = clock_ns(CLOCK_MONOTONIC);

	ph = (struct phase){.op = op, .fill = fill, .now = began, .deadline = began + seconds * 1000 * MS};
	(large ? run_large : run_small)();
	ph.elapsed = ph.now - began;
}

static void dial(struct conn *c, int port)
{
	struct sockaddr_in to = loopback(port);
	struct timeval limit = {.tv_sec = GIVE_UP / MS / 1000};
	struct epoll_event event = {EPOLLIN, {.ptr = c}};

	c->calls = must(calloc(depth, sizeof *c->calls));
	check(getrandom(&c->xid, sizeof c->xid, 0), "getrandom");
	c->fd = check(socket(AF_INET, udp ? SOCK_DGRAM : SOCK_STREAM, 0), "socket");
	check(setsockopt(c->fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit), "setsockopt");
	if (udp)
		set_option(c->fd, SOL_SOCKET, SO_RCVBUF, 1 << 20);
	else
		set_option(c->fd, IPPROTO_TCP, TCP_NODELAY, 1);
	check(connect(c->fd, (struct sockaddr *)&to, sizeof to), "connect");
	check(epoll_ctl(epfd, EPOLL_CTL_ADD, c->fd, &event), "epoll_ctl");
}

static void measure(enum op op, double seconds, int pid, clockid_t server_clock)
{
	uint64_t earlier = retransmits;
	int64_t cpu = clock_ns(CLOCK_PROCESS_CPUTIME_ID), server = pid ? clock_ns(server_clock) : 0;
	run(op, seconds, false);
	cpu = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu;
	server = pid ? clock_ns(server_clock) - server : 0;

	double elapsed = ph.elapsed;
	printf("{\"calls\": %" PRIu64 ", \"calls_per_s\": %.0f, \"p50_us\": %.1f, \"p99_us\": %.1f, "
	       "\"p999_us\": %.1f, \"retransmits\": %" PRIu64 ", \"cpu\": %.3f, \"busy\": %.3f",
	       ph.done, ph.done * 1e9 / elapsed, quantile_us(0.5), quantile_us(0.99),
	       quantile_us(0.999), retransmits - earlier, cpu / elapsed, ph.busy / elapsed);
	if (pid)
		printf(", \"server_cpu\": %.3f, \"server_us_per_call\": %.3f", server / elapsed,
		       server / 1e3 / ph.done);
	puts("}");
}

static void usage(void)
{
	fputs("usage: rpcload --port PORT [--transport udp|tcp] [--resp] [--no-gso]\n"
	      "               [--op null|get|put|session-put] [--sockets 1..1000] [--depth 1..256]\n"
	      "               [--xids up|swapped|random] [--seconds S] [--warmup S] [--turns]\n"
	      "               [--large] [--server-pid PID]\n",
	      stderr);
	exit(2);
}

static int pick(const char *word, const char *const *words, int n)
{
	while (n--)
		if (!strcmp(word, words[n]))
			return n;
	usage();
	return -1;
}

int main(int argc, char **argv)
{
	static const char *const transports[] = {"tcp", "udp"}, *const orders[] = {"up", "swapped", "random"};
	static const struct option options[] = {
		{"port", 1, 0, 'p'},    {"transport", 1, 0, 't'}, {"resp", 0, 0, 'r'},
		{"no-gso", 0, 0, 'g'},  {"op", 1, 0, 'o'},        {"sockets", 1, 0, 'n'},
		{"depth", 1, 0, 'd'},   {"seconds", 1, 0, 's'},   {"warmup", 1, 0, 'w'},
		{"server-pid", 1, 0, 'P'}, {"xids", 1, 0, 'x'}, {"turns", 0, 0, 'T'},
		{"large", 0, 0, 'l'}, {0},
	};
	enum op op = OP_PUT;
	double seconds = 1, warmup = 0.2;
	int port = 0, pid = 0;
	bool turns = false;

	for (int o; (o = getopt_long(argc, argv, "", options, NULL)) != -1;) {
		switch (o) {
		case 'p': port = atoi(optarg); break;
		case 't': udp = pick(optarg, transports, 2); break;
		case 'r': resp = true; break;
		case 'g': gso = false; break;
		case 'o': op = pick(optarg, op_names, 4); break;
		case 'n': nconns = atoi(optarg); break;
		case 'd': depth = atoi(optarg); break;
		case 's': seconds = atof(optarg); break;
		case 'w': warmup = atof(optarg); break;
		case 'P': pid = atoi(optarg); break;
		case 'x': order = pick(optarg, orders, 3); break;
		case 'T': turns = true; break;
		case 'l': large = true; break;
		default: usage();
		}
	}
	udp &= !resp;
	if (optind < argc || port < 1 || port > 65535 || nconns < 1 || nconns > MAX_SOCKETS ||
	    depth < 1 || depth > MAX_DEPTH || !(seconds > 0) || (resp && op == OP_SESSION_PUT))
		usage();
	if (large && (udp || nconns > 1 || depth > 1 || (op != OP_GET && op != OP_PUT)))
		usage();

	clockid_t server_clock = 0;
	if (pid && clock_getcpuclockid(pid, &server_clock))
		die("no such server process");
	for (int k = 0; k < KEYS; k++)
		snprintf(keys[k], sizeof keys[k], "key:%012d", k);
	for (int i = 0; i < LARGE_LEN; i++)
		large_value[i] = i % 251;
	epfd = check(epoll_create1(0), "epoll_create1");
	conns = must(calloc(nconns, sizeof *conns));
	for (int i = 0; i < nconns; i++)
		dial(&conns[i], port);

	if (op == OP_SESSION_PUT)
		run(OP_OPEN, 0, false);
	if (op == OP_GET)
		run(OP_PUT, 30, true);
	run(op, warmup, false);

	if (!turns) {
		measure(op, seconds, pid, server_clock);
		return 0;
	}
	setlinebuf(stdout);
	for (puts("ready"); getchar() != EOF;) {
		run(op, 0.004, false); /* the server has just been woken */
		measure(op, seconds, pid, server_clock);
	}
	return 0;
}
