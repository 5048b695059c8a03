/*
 * server [register | cache]
 *
 * A libtirpc server of one value, under whatever key: GET, PUT and APPEND of
 * version 1. It prints its UDP and TCP ports once it is ready. With "cache", it
 * has libtirpc's cache of 4096 replies on UDP.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kv.h"

static char stored[KV_MAX_VALUE];
static u_int length;
static u_quad_t revision;

static void answer(SVCXPRT *transport, kv_status status, u_int value_length)
{
	kv_result result = {status, {.entry = {revision, {value_length, stored}}}};

	svc_sendreply(transport, (xdrproc_t)xdr_kv_result, &result);
}

/* PUT keeps nothing of the old value, and APPEND keeps all. */
static void write_after(SVCXPRT *transport, u_int kept)
{
	kv_pair pair = {0};

	if (!svc_getargs(transport, (xdrproc_t)xdr_kv_pair, &pair)) {
		svcerr_decode(transport);
	} else if (kept + pair.value.kv_value_len > sizeof stored) {
		answer(transport, KV_TOOBIG, 0);
	} else {
		memcpy(stored + kept, pair.value.kv_value_val, pair.value.kv_value_len);
		length = kept + pair.value.kv_value_len;
		revision++;
		answer(transport, KV_OK, kept);
	}
	svc_freeargs(transport, (xdrproc_t)xdr_kv_pair, &pair);
}

/* NEXT_ID gives the caller's uid, to show that its credential arrived. */
static void tell_uid(struct svc_req *request, SVCXPRT *transport)
{
	if (request->rq_cred.oa_flavor != AUTH_SYS) {
		svcerr_weakauth(transport);
		return;
	}
	kv_id_result result = {KV_OK, {((struct authunix_parms *)request->rq_clntcred)->aup_uid}};
	svc_sendreply(transport, (xdrproc_t)xdr_kv_id_result, &result);
}

static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
	switch (request->rq_proc) {
	case KV_NULL:
		svc_sendreply(transport, (xdrproc_t)(void (*)(void))xdr_void, NULL);
		break;
	case KV_GET:
		answer(transport, revision ? KV_OK : KV_NOENT, length);
		break;
	case KV_PUT:
		write_after(transport, 0);
		break;
	case KV_APPEND:
		write_after(transport, length);
		break;
	case KV_NEXT_ID:
		tell_uid(request, transport);
		break;
	case KV_STATS:
		svcerr_systemerr(transport);
		break;
	default:
		svcerr_noproc(transport);
	}
}

static int serve(int type, int protocol, int cached)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t size = sizeof address;
	int sock = socket(AF_INET, type, 0);

	if (bind(sock, (struct sockaddr *)&address, size) != 0 || getsockname(sock, (struct sockaddr *)&address, &size) != 0 ||
	    (type == SOCK_STREAM && listen(sock, 16) != 0)) {
		perror("socket");
		exit(1);
	}
	SVCXPRT *transport = type == SOCK_STREAM ? svc_vc_create(sock, 0, 0) : svc_dg_create(sock, UDPMSGSIZE, UDPMSGSIZE);
	if (transport != NULL)
		transport->xp_port = ntohs(address.sin_port); /* which only the older constructors fill in */
	/* Protocol 0 leaves the portmapper alone. */
	if (transport == NULL || !svc_register(transport, KV_PROG, KV_V1, dispatch, protocol)) {
		fprintf(stderr, "cannot register\n");
		exit(1);
	}
	if (cached && !svc_dg_enablecache(transport, 4096))
		exit(1);
	return ntohs(address.sin_port);
}

int main(int argc, char **argv)
{
	int registered = argc > 1 && strcmp(argv[1], "register") == 0;
	int cached = argc > 1 && strcmp(argv[1], "cache") == 0;
	int udp = serve(SOCK_DGRAM, registered ? IPPROTO_UDP : 0, cached);
	int tcp = serve(SOCK_STREAM, registered ? IPPROTO_TCP : 0, 0);

	printf("listening on %d %d\n", udp, tcp);
	fflush(stdout);
	svc_run();
	return 1;
}
