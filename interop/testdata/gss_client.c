/*
 * gss_client udp|tcp PORT krb5|krb5i|krb5p SCENARIO
 *
 * Calls the KV program at kv@kv.test through libtirpc, with the ticket of $KRB5CCNAME.
 *
 *   session   appends to a key, and prints what a GET then finds
 *   one-way   the same, and does not ask the server to prove itself
 *   N         makes N PUTs of 64 bytes, and prints the nanoseconds that they took
 */
#include <time.h>

#include "connect.h"

#include <rpc/rpcsec_gss.h>

static rpc_gss_service_t service_of(const char *name)
{
	if (strcmp(name, "krb5i") == 0)
		return rpcsec_gss_svc_integrity;
	return strcmp(name, "krb5p") == 0 ? rpcsec_gss_svc_privacy : rpcsec_gss_svc_none;
}

static kv_entry *entry_of(CLIENT *client, kv_result *result)
{
	if (result == NULL || result->status != KV_OK)
		die(client, "call");
	return &result->kv_result_u.entry;
}

static void session(CLIENT *client)
{
	kv_pair pair = {"key", {5, "hello"}};

	if (kv_null_1(NULL, client) == NULL)
		die(client, "null");
	entry_of(client, kv_put_1(&(kv_pair){"key"}, client));
	entry_of(client, kv_append_1(&pair, client));
	kv_value *value = &entry_of(client, kv_get_1(&pair.key, client))->value;
	printf("value <%.*s>\n", (int)value->kv_value_len, value->kv_value_val);
}

static void load(CLIENT *client, long calls)
{
	char value[64] = {0};
	kv_pair pair = {"key", {sizeof value, value}};
	struct timespec began, ended;

	clock_gettime(CLOCK_MONOTONIC, &began);
	while (calls-- > 0)
		entry_of(client, kv_put_1(&pair, client));
	clock_gettime(CLOCK_MONOTONIC, &ended);
	printf("%lld\n", (ended.tv_sec - began.tv_sec) * 1000000000LL + ended.tv_nsec - began.tv_nsec);
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	CLIENT *client = connect_kv(argv[1], atoi(argv[2]), KV_V1);
	rpc_gss_options_req_t wanted = {.req_flags = strcmp(argv[4], "one-way") == 0 ? 0 : GSS_C_MUTUAL_FLAG};
	rpc_gss_options_ret_t got = {0};
	struct timeval retransmit = {.tv_usec = 100000};

	clnt_control(client, CLSET_RETRY_TIMEOUT, (char *)&retransmit);
	AUTH *auth = rpc_gss_seccreate(client, "kv@kv.test", "kerberos_v5", service_of(argv[3]), NULL, &wanted, &got);
	if (auth == NULL)
		die(client, "no context");
	client->cl_auth = auth;
	if (atol(argv[4]) > 0)
		load(client, atol(argv[4]));
	else
		session(client);
	auth_destroy(auth);
	return 0;
}
