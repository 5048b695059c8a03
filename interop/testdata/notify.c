/*
 * Preloaded into Ganesha 4. Its MEM and VFS back ends grant no delegations or
 * layouts, so with them it never has a reason to call a client. This does what a
 * pNFS back end does when a device goes: for each byte written to the FIFO
 * /run/notify, it makes the upcall on which Ganesha sends CB_NOTIFY_DEVICEID.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

enum { NOTIFY_DEVICE_DELETE = 4, LAYOUT_FILES = 1 };

/* The start of Ganesha's struct fsal_export. Debian ships no headers for it. */
struct export {
	void *next, *previous, *back_end, *upcalls;
};

extern void *general_fridge;
uint64_t up_async_notify_device(void *threads, void *upcalls, int type, int layout, void *device,
				bool immediate, void *done, void *done_arg);

static void *notify(void *arg)
{
	struct export *export = arg;
	uint64_t device[2] = {0};
	int fifo = open("/run/notify", O_RDONLY);
	char byte;

	while (read(fifo, &byte, 1) == 1)
		up_async_notify_device(general_fridge, export->upcalls, NOTIFY_DEVICE_DELETE, LAYOUT_FILES, device, true, NULL, NULL);
	return NULL;
}

/* A back end calls this for each export. The first will do. */
void fsal_export_init(struct export *export)
{
	static bool started;
	void (*next)(struct export *) = dlsym(RTLD_NEXT, "fsal_export_init");
	pthread_t thread;

	next(export);
	if (!started)
		pthread_create(&thread, NULL, notify, export);
	started = true;
}
