/* A stock client, from rpcgen's stubs: client PORT FROM TO AMOUNT. It prints its entry's number. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

#include "bank.h"

int main(int argc, char **argv)
{
	if (argc != 5)
		return 2;
	struct sockaddr_in server = {AF_INET, htons(atoi(argv[1])), {htonl(INADDR_LOOPBACK)}};
	struct timeval resend = {0, 100000}, patience = {60, 0};
	int sock = RPC_ANYSOCK;
	CLIENT *client = clntudp_create(&server, BANK_PROG, BANK_V1, resend, &sock);
	if (client == NULL) {
		clnt_pcreateerror("create");
		return 2;
	}
	clnt_control(client, CLSET_TIMEOUT, (char *)&patience);

	transfer_args args = {argv[2], argv[3], atoi(argv[4]), "from C"};
	receipt *result = bank_transfer_1(&args, client);
	if (result == NULL) {
		clnt_perror(client, "transfer");
		return 3;
	}
	if (result->status != BANK_OK)
		return 1;
	printf("entry %lld\n", (long long)result->receipt_u.entry);
	return 0;
}
