/*
 * client PORT
 *
 * Calls SLOW_RUN once, over TCP. libtirpc never sends it again, so a call that the
 * server drops ends in a time-out.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "slow.h"

int main(int argc, char **argv)
{
	struct sockaddr_in server = {
		.sin_family = AF_INET,
		.sin_port = htons(atoi(argv[1])),
		.sin_addr.s_addr = htonl(INADDR_LOOPBACK),
	};
	int sock = RPC_ANYSOCK, milliseconds = 0;
	CLIENT *client = clnttcp_create(&server, SLOW_PROG, SLOW_V1, &sock, 0, 0);

	if (client == NULL) {
		clnt_pcreateerror("connect");
		return 1;
	}
	printf("calling\n");
	fflush(stdout);
	if (slow_run_1(&milliseconds, client) == NULL) {
		clnt_perror(client, "SLOW_RUN");
		return 1;
	}
	return 0;
}
