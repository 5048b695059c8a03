typedef string counter_name<64>;

struct add_args {
	counter_name name;
	hyper        amount; /* may be negative */
};

program TALLY_PROG {
	version TALLY_V1 {
		void  TALLY_NULL(void)        = 0;
		hyper TALLY_GET(counter_name) = 1;
		hyper TALLY_ADD(add_args)     = 2; /* returns the new total */
	} = 1;
} = 0x20000100; /* 0x20000000 to 0x3fffffff are for local use */
