/* A bank whose transfers are not safe to repeat. Nothing here knows about retries. */

typedef string account<64>;

struct deposit_args {
	account to;
	hyper   amount;
};

struct transfer_args {
	account from;
	account to;
	hyper   amount;
	string  memo<256>;
};

enum bank_status {
	BANK_OK         = 0,
	BANK_NO_FUNDS   = 1,
	BANK_BAD_AMOUNT = 2 /* an amount is 1 to BANK_MAX_AMOUNT */
};

const BANK_MAX_AMOUNT = 1000000000;

union receipt switch (bank_status status) {
case BANK_OK:
	hyper entry; /* its number in the books */
default:
	void;
};

program BANK_PROG {
	version BANK_V1 {
		void    BANK_NULL(void)              = 0;
		hyper   BANK_BALANCE(account)        = 1;
		receipt BANK_DEPOSIT(deposit_args)   = 2;
		receipt BANK_TRANSFER(transfer_args) = 3;
	} = 1;
} = 0x20000200;
