/*
 * VXI-11, the protocol of networked test instruments: its core channel, on which a
 * controller calls the instrument, and its interrupt channel, on which the
 * instrument calls the controller.
 */

typedef int link_id;

enum error_code {
	NO_ERROR              = 0,
	SYNTAX_ERROR          = 1,
	DEVICE_NOT_ACCESSIBLE = 3,
	INVALID_LINK          = 4,
	PARAMETER_ERROR       = 5,
	NO_CHANNEL            = 6,
	NOT_SUPPORTED         = 8,
	OUT_OF_RESOURCES      = 9,
	LOCKED_BY_ANOTHER     = 11,
	NO_LOCK_HELD          = 12,
	IO_TIMEOUT            = 15,
	IO_ERROR              = 17,
	INVALID_ADDRESS       = 21,
	ABORTED               = 23,
	CHANNEL_EXISTS        = 29
};

/* The bits of a call's flags. */
const FLAG_WAIT_FOR_LOCK = 0x01;
const FLAG_END           = 0x08; /* this write ends a message */
const FLAG_TERMINATOR    = 0x80; /* this read stops after its terminator */

/* The bits that say why a read stopped. */
const REASON_COUNT      = 0x01;
const REASON_TERMINATOR = 0x02;
const REASON_END        = 0x04;

/* Time-outs are in milliseconds. */
struct link_args    { int client_id; bool lock; unsigned lock_timeout; string device<>; };
struct write_args   { link_id link; unsigned io_timeout; unsigned lock_timeout; int flags; opaque data<>; };
struct read_args    { link_id link; unsigned count; unsigned io_timeout; unsigned lock_timeout; int flags; char terminator; };
struct generic_args { link_id link; int flags; unsigned lock_timeout; unsigned io_timeout; };
struct lock_args    { link_id link; int flags; unsigned lock_timeout; };
struct srq_args     { link_id link; bool enable; opaque handle<40>; };

struct link_result   { error_code error; link_id link; unsigned short abort_port; unsigned max_write; };
struct write_result  { error_code error; unsigned count; };
struct read_result   { error_code error; int reason; opaque data<>; };
struct status_result { error_code error; unsigned char status_byte; };

enum family { OVER_TCP = 0, OVER_UDP = 1 };

/* Where the controller serves the interrupt channel. */
struct channel_args { opaque ipv4[4]; unsigned short port; unsigned prog; unsigned vers; family family; };

program CORE {
	version CORE_V1 {
		link_result   CREATE_LINK(link_args)         = 10;
		write_result  DEVICE_WRITE(write_args)       = 11;
		read_result   DEVICE_READ(read_args)         = 12;
		status_result DEVICE_READSTB(generic_args)   = 13;
		error_code    DEVICE_TRIGGER(generic_args)   = 14;
		error_code    DEVICE_CLEAR(generic_args)     = 15;
		error_code    DEVICE_REMOTE(generic_args)    = 16;
		error_code    DEVICE_LOCAL(generic_args)     = 17;
		error_code    DEVICE_LOCK(lock_args)         = 18;
		error_code    DEVICE_UNLOCK(link_id)         = 19;
		error_code    DEVICE_ENABLE_SRQ(srq_args)    = 20;
		error_code    DESTROY_LINK(link_id)          = 23;
		error_code    CREATE_INTR_CHAN(channel_args) = 25;
		error_code    DESTROY_INTR_CHAN(void)        = 26;
	} = 1;
} = 395183;

typedef opaque srq_handle<>;

program INTERRUPT {
	version INTERRUPT_V1 {
		/* A service request. It gets no reply. */
		void DEVICE_INTR_SRQ(srq_handle) = 30;
	} = 1;
} = 395185;
