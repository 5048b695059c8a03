/*
 * client udp|tcp PORT SCENE...
 *
 * Plays scenes against a KV server through rpcgen's stubs, and prints what comes back.
 */
#include "connect.h"

static const char *transport;
static int port;

static kv_pair pair(char *key, char *value)
{
	return (kv_pair){key, {strlen(value), value}};
}

static kv_result *show(CLIENT *client, const char *what, kv_result *result)
{
	if (result == NULL)
		die(client, what);
	printf("%s: %d", what, result->status);
	if (result->status == KV_OK) {
		kv_value *value = &result->kv_result_u.entry.value;
		printf(" \"%.*s\"", (int)value->kv_value_len, value->kv_value_val ? value->kv_value_val : "");
	}
	printf("\n");
	return result;
}

static void basics(CLIENT *client)
{
	kv_key key = "a";
	kv_pair one = pair(key, "one"), two = pair(key, "two");
	kv_create_args create = {"b", {3, "new"}, "mine...."};

	client->cl_auth = authunix_create_default();
	if (kv_null_1(NULL, client) == NULL)
		die(client, "null");
	show(client, "get missing", kv_get_1(&key, client));
	show(client, "put", kv_put_1(&one, client));
	show(client, "append", kv_append_1(&two, client));
	kv_result *got = show(client, "get", kv_get_1(&key, client));
	kv_swap_args swap = {key, {5, "three"}, got->kv_result_u.entry.revision};
	show(client, "swap", kv_swap_1(&swap, client));
	show(client, "swap again", kv_swap_1(&swap, client));
	show(client, "create", kv_create_1(&create, client));
	show(client, "create again", kv_create_1(&create, client));
	create.verifier[0]++;
	show(client, "rival create", kv_create_1(&create, client));

	kv_list_result *list = kv_list_1(&(kv_list_args){"", "", 0}, client);
	if (list == NULL || list->status != KV_OK)
		die(client, "list");
	kv_page *page = &list->kv_list_result_u.page;
	for (u_int i = 0; i < page->keys.keys_len; i++)
		printf("list: %s\n", page->keys.keys_val[i]);
	show(client, "delete", kv_delete_1(&key, client));

	u_quad_t ids[2];
	for (int i = 0; i < 2; i++) {
		kv_id_result *id = kv_next_id_1(NULL, client);
		if (id == NULL || id->status != KV_OK)
			die(client, "id");
		ids[i] = id->kv_id_result_u.id;
	}
	printf("ids rise: %d\n", ids[1] > ids[0]);
}

/* One append that is sent a second time under the same XID, as a retransmission is. */
static void retry(CLIENT *client)
{
	kv_pair x = pair("retried", "x");
	uint32_t xid = 0x12345678;

	for (int i = 0; i < 2; i++) {
		clnt_control(client, CLSET_XID, (char *)&xid);
		show(client, "append", kv_append_1(&x, client));
	}
	show(client, "get", kv_get_1(&x.key, client));

	kv_stats *stats = kv_stats_1(NULL, client);
	if (stats == NULL)
		die(client, "stats");
	for (u_int i = 0; i < stats->counters.counters_len; i++) {
		kv_counter *counter = &stats->counters.counters_val[i];
		if (strcmp(counter->name, "drc_hits") == 0)
			printf("drc_hits: %llu\n", (unsigned long long)counter->value);
	}
}

/* One append, with any retransmission left to libtirpc. */
static void append(CLIENT *client)
{
	kv_pair x = pair("k", "x");

	show(client, "append", kv_append_1(&x, client));
	show(client, "get", kv_get_1(&x.key, client));
}

/* The largest value, which libtirpc sends in many fragments, so always over TCP. */
static void large(CLIENT *client)
{
	static char value[KV_MAX_VALUE];
	kv_pair big = {"big", {sizeof value, value}};
	CLIENT *tcp = connect_kv("tcp", port, KV_V1);

	for (size_t i = 0; i < sizeof value; i++)
		value[i] = i % 251;
	show(tcp, "put large", kv_put_1(&big, tcp));
	kv_result *got = kv_get_1(&big.key, client);
	if (got == NULL)
		die(client, "get large");
	kv_value *back = &got->kv_result_u.entry.value;
	printf("get large: %d, intact: %d\n", got->status,
	       back->kv_value_len == sizeof value && memcmp(back->kv_value_val, value, sizeof value) == 0);
}

static void sequenced(void)
{
	kv_write write = {KV_OP_APPEND, {.append = pair("sequenced", "x")}};
	kv_clerk_write_args by_clerk = {{.id = 42, .seq = 1}, write};
	CLIENT *v2 = connect_kv(transport, port, KV_V2), *v3 = connect_kv(transport, port, KV_V3);

	show(v2, "clerk append", kv_clerk_write_2(&by_clerk, v2));
	show(v2, "clerk append again", kv_clerk_write_2(&by_clerk, v2));

	kv_session_result *opened = kv_session_open_3(&(u_int){1}, v3);
	if (opened == NULL || opened->status != KV_OK)
		die(v3, "open");
	kv_slot_write_args by_slot = {.seq = 1, .write = write};
	memcpy(by_slot.session, opened->kv_session_result_u.session.id, sizeof by_slot.session);
	show(v3, "slot append", kv_session_write_3(&by_slot, v3));
	show(v3, "slot append again", kv_session_write_3(&by_slot, v3));
	show(v3, "get", kv_session_get_3(&write.kv_write_u.append.key, v3));
}

static void refused(CLIENT *client, const char *what, rpcproc_t procedure)
{
	xdrproc_t nothing = (xdrproc_t)(void (*)(void))xdr_void;
	struct rpc_err error;

	clnt_call(client, procedure, nothing, NULL, nothing, NULL, (struct timeval){.tv_sec = 25});
	clnt_geterr(client, &error);
	printf("%s: %s", what, clnt_sperrno(error.re_status));
	if (error.re_status == RPC_PROGVERSMISMATCH)
		printf(" %u to %u", error.re_vers.low, error.re_vers.high);
	printf("\n");
}

static void errors(CLIENT *client)
{
	refused(client, "procedure 99", 99);
	refused(client, "no arguments", KV_PUT);
	clnt_control(client, CLSET_VERS, (char *)&(uint32_t){9});
	refused(client, "version 9", 0);
	clnt_control(client, CLSET_PROG, (char *)&(uint32_t){KV_PROG + 1});
	refused(client, "another program", 0);
}

int main(int argc, char **argv)
{
	if (argc < 4)
		return 2;
	transport = argv[1];
	port = atoi(argv[2]);
	for (char **scene = argv + 3; *scene != NULL; scene++) {
		CLIENT *client = connect_kv(transport, port, KV_V1);

		if (strcmp(*scene, "basics") == 0)
			basics(client);
		else if (strcmp(*scene, "retry") == 0)
			retry(client);
		else if (strcmp(*scene, "append") == 0)
			append(client);
		else if (strcmp(*scene, "large") == 0)
			large(client);
		else if (strcmp(*scene, "sequenced") == 0)
			sequenced();
		else if (strcmp(*scene, "errors") == 0)
			errors(client);
		else
			return 2;
	}
	return 0;
}
