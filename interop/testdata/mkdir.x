/* As much of NFS version 3 and its MOUNT (RFC 1813) as it takes to make a directory. */

struct handle {
	opaque data<64>;
};

typedef string path<1024>;

union mount_result switch (unsigned status) {
case 0:
	handle root; /* and then the flavors, which we leave unread */
default:
	void;
};

struct mkdir_args {
	handle parent;
	string name<255>;
	unsigned unset[6]; /* mode, uid, gid, size, atime and mtime */
};

program MOUNT_PROG {
	version MOUNT_V3 {
		mount_result MOUNT_MNT(path) = 1;
	} = 3;
} = 100005;

program NFS_PROG {
	version NFS_V3 {
		unsigned NFS_MKDIR(mkdir_args) = 9; /* the status; 17 is "exists" */
	} = 3;
} = 100003;
