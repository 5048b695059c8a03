/* A program whose one procedure must not run twice. */
program SLOW_PROG {
	version SLOW_V1 {
		int SLOW_RUN(int) = 1;    /* takes so many milliseconds, and returns how often it has run */
		int SLOW_COUNT(void) = 2; /* returns how often SLOW_RUN has run */
	} = 1;
} = 0x20000101;
