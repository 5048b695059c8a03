/* How the C clients reach a server: by its address, or through the portmapper. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kv.h"

static void die(CLIENT *client, const char *what)
{
	clnt_perror(client, what);
	exit(1);
}

/* Port 0 asks the portmapper of 127.0.0.1. */
static CLIENT *connect_kv(const char *transport, int port, rpcvers_t version)
{
	struct sockaddr_in server = {
		.sin_family = AF_INET,
		.sin_port = htons(port),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	struct timeval retransmit = {.tv_sec = 1};
	int sock = RPC_ANYSOCK;
	CLIENT *client;

	if (port == 0)
		client = clnt_create("127.0.0.1", KV_PROG, version, transport);
	else if (strcmp(transport, "udp") == 0)
		client = clntudp_create(&server, KV_PROG, version, retransmit, &sock);
	else
		client = clnttcp_create(&server, KV_PROG, version, &sock, 0, 0);
	if (client == NULL) {
		clnt_pcreateerror("connect");
		exit(1);
	}
	return client;
}
