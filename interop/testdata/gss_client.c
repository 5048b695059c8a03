/*
 * gss_client udp|tcp PORT krb5|krb5i|krb5p SCENARIO
 *
 * Calls the KV program at kv@kv.test through libtirpc, with the ticket of $KRB5CCNAME.
 *
 *   session         appends to a key, and prints what a GET then finds
 *   one-way         the same, and does not ask the server to prove itself
 *   THREADS CALLS   makes so many PUTs of 64 bytes, and prints the nanoseconds that they took
 */
#include <pthread.h>
#include <stdatomic.h>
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

static CLIENT *connect_gss(char **argv)
{
	CLIENT *client = connect_kv(argv[1], atoi(argv[2]), KV_V1);
	rpc_gss_options_req_t wanted = {.req_flags = strcmp(argv[4], "one-way") == 0 ? 0 : GSS_C_MUTUAL_FLAG};
	rpc_gss_options_ret_t got = {0};
	struct timeval retransmit = {.tv_usec = 100000};

	clnt_control(client, CLSET_RETRY_TIMEOUT, (char *)&retransmit);
	AUTH *auth = rpc_gss_seccreate(client, "kv@kv.test", "kerberos_v5", service_of(argv[3]), NULL, &wanted, &got);
	if (auth == NULL)
		die(client, "no context");
	client->cl_auth = auth;
	return client;
}

static atomic_long calls_left;

static void *put_until_done(void *client)
{
	char value[64] = {0};
	kv_pair pair = {"key", {sizeof value, value}};

	while (atomic_fetch_sub(&calls_left, 1) > 0) {
		/* What rpcgen's stub does, but its result is static, which threads cannot share. */
		kv_result result = {0};
		enum clnt_stat stat = clnt_call((CLIENT *)client, KV_PUT, (xdrproc_t)xdr_kv_pair, &pair,
						(xdrproc_t)xdr_kv_result, &result, (struct timeval){.tv_sec = 25});
		entry_of(client, stat == RPC_SUCCESS ? &result : NULL);
	}
	return NULL;
}

static void load(char **argv)
{
	int count = atoi(argv[4]);
	CLIENT *clients[count];
	pthread_t threads[count];
	struct timespec began, ended;

	calls_left = atol(argv[5]);
	for (int i = 0; i < count; i++)
		clients[i] = connect_gss(argv);
	clock_gettime(CLOCK_MONOTONIC, &began);
	for (int i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, put_until_done, clients[i]) != 0)
			exit(1);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	clock_gettime(CLOCK_MONOTONIC, &ended);
	for (int i = 0; i < count; i++)
		auth_destroy(clients[i]->cl_auth);
	printf("%lld\n", (ended.tv_sec - began.tv_sec) * 1000000000LL + ended.tv_nsec - began.tv_nsec);
}

int main(int argc, char **argv)
{
	if (argc == 6) {
		load(argv);
		return 0;
	}
	if (argc != 5)
		return 2;
	CLIENT *client = connect_gss(argv);
	session(client);
	auth_destroy(client->cl_auth);
	return 0;
}
