/*
 * gss_server PORT
 *
 * Serves the KV program's PUT and GET for one value, through libtirpc, as kv@kv.test with
 * the keys of $KRB5_KTNAME. The first PUT of each level of security prints who made it.
 */
#include <signal.h>

#include "connect.h"

#include <rpc/rpcsec_gss.h>

static void dispatch(struct svc_req *request, SVCXPRT *transport)
{
	static char value[KV_MAX_VALUE];
	static u_int length;
	static bool_t announced[rpcsec_gss_svc_privacy + 1];
	rpc_gss_rawcred_t *caller;
	kv_pair pair = {0};
	kv_result result = {KV_OK};
	bool_t put = request->rq_proc == KV_PUT;

	if (request->rq_cred.oa_flavor != RPCSEC_GSS)
		return svcerr_weakauth(transport);
	if (!put && request->rq_proc != KV_GET)
		return svcerr_noproc(transport);
	if (!svc_getargs(transport, put ? (xdrproc_t)xdr_kv_pair : (xdrproc_t)xdr_kv_key, &pair))
		return svcerr_decode(transport);
	if (put) {
		length = pair.value.kv_value_len;
		memcpy(value, pair.value.kv_value_val, length);
	} else {
		result.kv_result_u.entry.value = (kv_value){length, value};
	}
	if (put && rpc_gss_getcred(request, &caller, NULL, NULL) && !announced[caller->service]) {
		announced[caller->service] = TRUE;
		printf("service %d for %.*s\n", caller->service, caller->client_principal->len, caller->client_principal->name);
	}
	svc_sendreply(transport, (xdrproc_t)xdr_kv_result, &result);
	xdr_free((xdrproc_t)xdr_kv_pair, &pair);
}

static int bound(int type, int port)
{
	struct sockaddr_in address = {
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	int sock = socket(AF_INET, type, 0), yes = 1;

	setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
	if (bind(sock, (struct sockaddr *)&address, sizeof address) != 0 || (type == SOCK_STREAM && listen(sock, 128) != 0)) {
		perror("bind");
		exit(1);
	}
	return sock;
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	setlinebuf(stdout);
	signal(SIGPIPE, SIG_IGN);
	SVCXPRT *udp = svc_dg_create(bound(SOCK_DGRAM, atoi(argv[1])), 0, 0);
	SVCXPRT *tcp = svc_vc_create(bound(SOCK_STREAM, atoi(argv[1])), 0, 0);

	if (!svc_reg(udp, KV_PROG, KV_V1, dispatch, NULL) || !svc_reg(tcp, KV_PROG, KV_V1, dispatch, NULL) ||
	    !rpc_gss_set_svc_name("kv@kv.test", "kerberos_v5", 0, KV_PROG, KV_V1))
		return 1;
	puts("ready");
	svc_run();
}
