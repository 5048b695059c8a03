/* The server of slow.x, on TCP, behind rpcgen's own dispatcher. Like most, it has no cache. */
#include <arpa/inet.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "slow.h"

void slow_prog_1(struct svc_req *, SVCXPRT *);

static int runs;

int *slow_run_1_svc(int *milliseconds, struct svc_req *request)
{
	runs++;
	usleep(*milliseconds * 1000);
	return &runs;
}

int *slow_count_1_svc(void *nothing, struct svc_req *request)
{
	return &runs;
}

int main(void)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	socklen_t size = sizeof address;
	int sock = socket(AF_INET, SOCK_STREAM, 0);

	signal(SIGPIPE, SIG_IGN);
	if (bind(sock, (struct sockaddr *)&address, size) != 0 || getsockname(sock, (struct sockaddr *)&address, &size) != 0 ||
	    listen(sock, 16) != 0) {
		perror("socket");
		return 1;
	}
	/* Protocol 0 leaves the portmapper alone. */
	if (!svc_register(svc_vc_create(sock, 0, 0), SLOW_PROG, SLOW_V1, slow_prog_1, 0)) {
		fprintf(stderr, "cannot register\n");
		return 1;
	}
	printf("listening on 127.0.0.1:%d\n", ntohs(address.sin_port));
	fflush(stdout);
	svc_run();
	return 1;
}
