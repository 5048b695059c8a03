/*
 * load udp|tcp PORT THREADS CALLS
 *
 * Makes CALLS PUTs and prints the nanoseconds that they took. A libtirpc handle
 * carries one call at a time, so each call in flight has a thread and a handle.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>

#include "connect.h"

static atomic_long calls_left;
static pthread_barrier_t start;

static void *put_until_done(void *handle)
{
	CLIENT *client = handle;
	char value[64] = {0};
	kv_pair pair = {"key", {sizeof value, value}};

	pthread_barrier_wait(&start);
	while (atomic_fetch_sub(&calls_left, 1) > 0) {
		/* What rpcgen's stub does, but its result is static, which threads cannot share. */
		kv_result result = {0};
		enum clnt_stat stat = clnt_call(client, KV_PUT, (xdrproc_t)xdr_kv_pair, &pair, (xdrproc_t)xdr_kv_result,
						&result, (struct timeval){.tv_sec = 25});
		if (stat != RPC_SUCCESS || result.status != KV_OK)
			die(client, "put");
	}
	return NULL;
}

static long long nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	int count = atoi(argv[3]);
	pthread_t threads[count];

	calls_left = atol(argv[4]);
	pthread_barrier_init(&start, NULL, count + 1);
	for (int i = 0; i < count; i++)
		if (pthread_create(&threads[i], NULL, put_until_done, connect_kv(argv[1], atoi(argv[2]), KV_V1)) != 0)
			return 1;
	long long began = nanoseconds();
	pthread_barrier_wait(&start);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	printf("%lld\n", nanoseconds() - began);
	return 0;
}
