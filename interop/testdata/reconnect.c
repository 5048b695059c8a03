/*
 * reconnect PORT same|other append
 * reconnect PORT same|other mkdir EXPORT NAME
 *
 * Makes one call over TCP through rpcgen's stubs. If the connection breaks, it does
 * what an NFS client does and libtirpc leaves to its caller: it connects again, from
 * the same port or from another, and sends the call under the same XID.
 */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kv.h"
#include "mkdir.h"

static void die(const char *what)
{
	perror(what);
	exit(1);
}

static CLIENT *connect_from(struct sockaddr_in *own, int port, rpcprog_t program, rpcvers_t version)
{
	struct sockaddr_in server = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	int sock = socket(AF_INET, SOCK_STREAM, 0);

	if (bind(sock, (struct sockaddr *)own, sizeof *own) != 0 || connect(sock, (struct sockaddr *)&server, sizeof server) != 0)
		die("connect");
	CLIENT *client = clnttcp_create(&server, program, version, &sock, 0, 0);
	if (client == NULL)
		die("clnttcp_create");
	client->cl_auth = authunix_create_default();
	clnt_control(client, CLSET_FD_CLOSE, NULL);
	clnt_control(client, CLSET_XID, (char *)&(uint32_t){0x12345678});
	return client;
}

static int append(CLIENT *client)
{
	kv_result *result = kv_append_1(&(kv_pair){"k", {1, "x"}}, client);
	if (result != NULL)
		printf("bytes before: %u\n", result->kv_result_u.entry.value.kv_value_len);
	return result != NULL;
}

static mkdir_args directory;

static int make_directory(CLIENT *client)
{
	u_int *status = nfs_mkdir_3(&directory, client);
	if (status != NULL)
		printf("status: %u\n", *status);
	return status != NULL;
}

static handle mount(path export)
{
	CLIENT *client = clnt_create("127.0.0.1", MOUNT_PROG, MOUNT_V3, "tcp");
	if (client == NULL)
		die("clnt_create");
	client->cl_auth = authunix_create_default();
	mount_result *result = mount_mnt_3(&export, client);
	if (result == NULL || result->status != 0)
		die("mount");
	return result->mount_result_u.root;
}

int main(int argc, char **argv)
{
	int port = atoi(argv[1]), is_nfs = argc == 6;
	/* Below the range that libtirpc and the proxy draw reserved ports from. */
	struct sockaddr_in own = {AF_INET, htons(500), {htonl(INADDR_LOOPBACK)}};

	if (is_nfs)
		directory = (mkdir_args){mount(argv[4]), argv[5]};
	for (int sends = 1; sends <= 3; sends++) {
		CLIENT *client = is_nfs ? connect_from(&own, port, NFS_PROG, NFS_V3) : connect_from(&own, port, KV_PROG, KV_V1);
		if (is_nfs ? make_directory(client) : append(client)) {
			int sock;
			/* A reset leaves the port free for the next run. */
			clnt_control(client, CLGET_FD, (char *)&sock);
			setsockopt(sock, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
			return 0;
		}
		clnt_perror(client, "first try");
		clnt_destroy(client);
		if (strcmp(argv[2], "other") == 0)
			own.sin_port = htons(500 + sends);
		usleep(200000); /* Ganesha may ignore a copy that comes right behind its reply. */
	}
	return 1;
}
