/*
 * For LD_PRELOAD in Ganesha: making a directory takes long enough for a retry to find it
 * running. Wrapping mkdirat would not do, since Ganesha loads its back ends with RTLD_DEEPBIND.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <unistd.h>

typedef struct {
	int major, minor;
} status;

typedef status create(void *parent, const char *name, int type, void *attributes, const char *link, void **made, void *attributes_out);

status fsal_create(void *parent, const char *name, int type, void *attributes, const char *link, void **made, void *attributes_out)
{
	create *real = (create *)dlsym(RTLD_NEXT, "fsal_create");

	usleep(100 * 1000);
	return real(parent, name, type, attributes, link, made, attributes_out);
}
