/*
 * NFS version 3 and its MOUNT protocol, with the wire format of RFC 1813.
 *
 * Where the RFC has a union on a bool, this file has an optional value, which is
 * the same on the wire and a pointer in Go. Procedures whose messages have one
 * shape share a type.
 */

const NFS3_FHSIZE = 64;

typedef opaque handle<NFS3_FHSIZE>;
typedef opaque verifier[8];

enum status {
	NFS3_OK             = 0,
	NFS3ERR_PERM        = 1,
	NFS3ERR_NOENT       = 2,
	NFS3ERR_IO          = 5,
	NFS3ERR_NXIO        = 6,
	NFS3ERR_ACCES       = 13,
	NFS3ERR_EXIST       = 17,
	NFS3ERR_XDEV        = 18,
	NFS3ERR_NODEV       = 19,
	NFS3ERR_NOTDIR      = 20,
	NFS3ERR_ISDIR       = 21,
	NFS3ERR_INVAL       = 22,
	NFS3ERR_FBIG        = 27,
	NFS3ERR_NOSPC       = 28,
	NFS3ERR_ROFS        = 30,
	NFS3ERR_MLINK       = 31,
	NFS3ERR_NAMETOOLONG = 63,
	NFS3ERR_NOTEMPTY    = 66,
	NFS3ERR_DQUOT       = 69,
	NFS3ERR_STALE       = 70,
	NFS3ERR_REMOTE      = 71,
	NFS3ERR_BADHANDLE   = 10001,
	NFS3ERR_NOT_SYNC    = 10002,
	NFS3ERR_BAD_COOKIE  = 10003,
	NFS3ERR_NOTSUPP     = 10004,
	NFS3ERR_TOOSMALL    = 10005,
	NFS3ERR_SERVERFAULT = 10006,
	NFS3ERR_BADTYPE     = 10007,
	NFS3ERR_JUKEBOX     = 10008
};

enum file_type { NF3REG = 1, NF3DIR = 2, NF3BLK = 3, NF3CHR = 4, NF3LNK = 5, NF3SOCK = 6, NF3FIFO = 7 };

struct timestamp { unsigned seconds; unsigned nanoseconds; };
struct device    { unsigned major; unsigned minor; };

struct attr {
	file_type      type;
	unsigned       mode;
	unsigned       links;
	unsigned       uid;
	unsigned       gid;
	unsigned hyper size;
	unsigned hyper used;
	device         rdev;
	unsigned hyper file_system_id;
	unsigned hyper file_id;
	timestamp      atime;
	timestamp      mtime;
	timestamp      ctime;
};

/* A file before and after a call, from which a client sees whether its cache still holds. */
struct old_attr { unsigned hyper size; timestamp mtime; timestamp ctime; };
struct change   { old_attr *before; attr *after; };

enum time_how { DONT_CHANGE = 0, SET_TO_SERVER_TIME = 1, SET_TO_CLIENT_TIME = 2 };

union new_time switch (time_how how) {
case SET_TO_CLIENT_TIME: timestamp time;
default:                 void;
};

struct new_attr {
	unsigned       *mode;
	unsigned       *uid;
	unsigned       *gid;
	unsigned hyper *size;
	new_time       atime;
	new_time       mtime;
};

/* A name in a directory. */
struct place { handle dir; string name<>; };

/* Part of a file. */
struct extent { handle file; unsigned hyper offset; unsigned count; };

union getattr_result switch (status status) {
case NFS3_OK: attr attr;
default:      void;
};

struct setattr_args  { handle file; new_attr attr; timestamp *if_ctime; };
struct change_result { status status; change change; };

struct lookup_ok { handle file; attr *attr; attr *dir_attr; };
union lookup_result switch (status status) {
case NFS3_OK: lookup_ok ok;
default:      attr *dir_attr;
};

struct access_args { handle file; unsigned rights; };
struct access_ok   { attr *attr; unsigned rights; };
union access_result switch (status status) {
case NFS3_OK: access_ok ok;
default:      attr *attr;
};

struct readlink_ok { attr *attr; string target<>; };
union readlink_result switch (status status) {
case NFS3_OK: readlink_ok ok;
default:      attr *attr;
};

struct read_ok { attr *attr; unsigned count; bool at_end; opaque data<>; };
union read_result switch (status status) {
case NFS3_OK: read_ok ok;
default:      attr *attr;
};

enum stability { UNSTABLE = 0, DATA_SYNC = 1, FILE_SYNC = 2 };

struct write_args { handle file; unsigned hyper offset; unsigned count; stability stability; opaque data<>; };
struct write_ok   { change change; unsigned count; stability stability; verifier boot; };
union write_result switch (status status) {
case NFS3_OK: write_ok ok;
default:      change change;
};

enum create_mode { UNCHECKED = 0, GUARDED = 1, EXCLUSIVE = 2 };

union create_how switch (create_mode mode) {
case UNCHECKED:
case GUARDED:   new_attr attr;
case EXCLUSIVE: verifier verifier;
};

struct new_device { new_attr attr; device device; };
union special_file switch (file_type type) {
case NF3CHR:
case NF3BLK:  new_device device;
case NF3SOCK:
case NF3FIFO: new_attr attr;
default:      void;
};

struct create_args  { place place; create_how how; };
struct mkdir_args   { place place; new_attr attr; };
struct symlink_args { place place; new_attr attr; string target<>; };
struct mknod_args   { place place; special_file file; };

struct create_ok { handle *file; attr *attr; change dir_change; };
union create_result switch (status status) {
case NFS3_OK: create_ok ok;
default:      change dir_change;
};

struct rename_args   { place from; place to; };
struct rename_result { status status; change from_change; change to_change; };

struct link_args   { handle file; place place; };
struct link_result { status status; attr *attr; change dir_change; };

struct readdir_args { handle dir; unsigned hyper cookie; verifier verifier; unsigned max_bytes; };
struct entry        { unsigned hyper file_id; string name<>; unsigned hyper cookie; entry *next; };
struct readdir_ok   { attr *attr; verifier verifier; entry *entries; bool at_end; };
union readdir_result switch (status status) {
case NFS3_OK: readdir_ok ok;
default:      attr *attr;
};

struct readdirplus_args { handle dir; unsigned hyper cookie; verifier verifier; unsigned max_name_bytes; unsigned max_bytes; };
struct entry_plus       { unsigned hyper file_id; string name<>; unsigned hyper cookie; attr *attr; handle *file; entry_plus *next; };
struct readdirplus_ok   { attr *attr; verifier verifier; entry_plus *entries; bool at_end; };
union readdirplus_result switch (status status) {
case NFS3_OK: readdirplus_ok ok;
default:      attr *attr;
};

struct fsstat_ok {
	attr           *attr;
	unsigned hyper total_bytes;
	unsigned hyper free_bytes;
	unsigned hyper available_bytes;
	unsigned hyper total_files;
	unsigned hyper free_files;
	unsigned hyper available_files;
	unsigned       steady_seconds;
};
union fsstat_result switch (status status) {
case NFS3_OK: fsstat_ok ok;
default:      attr *attr;
};

const FSF3_LINK        = 0x01;
const FSF3_SYMLINK     = 0x02;
const FSF3_HOMOGENEOUS = 0x08;
const FSF3_CANSETTIME  = 0x10;

struct transfer_sizes { unsigned max; unsigned preferred; unsigned multiple; };
struct fsinfo_ok {
	attr           *attr;
	transfer_sizes read;
	transfer_sizes write;
	unsigned       preferred_readdir;
	unsigned hyper max_file_size;
	timestamp      time_step;
	unsigned       properties;
};
union fsinfo_result switch (status status) {
case NFS3_OK: fsinfo_ok ok;
default:      attr *attr;
};

struct pathconf_ok {
	attr     *attr;
	unsigned max_links;
	unsigned max_name;
	bool     refuses_long_names;
	bool     chown_restricted;
	bool     case_insensitive;
	bool     case_preserving;
};
union pathconf_result switch (status status) {
case NFS3_OK: pathconf_ok ok;
default:      attr *attr;
};

struct commit_ok { change change; verifier boot; };
union commit_result switch (status status) {
case NFS3_OK: commit_ok ok;
default:      change change;
};

program NFS_PROGRAM {
	version NFS_V3 {
		void               NULL(void)                    = 0;
		getattr_result     GETATTR(handle)               = 1;
		change_result      SETATTR(setattr_args)         = 2;
		lookup_result      LOOKUP(place)                 = 3;
		access_result      ACCESS(access_args)           = 4;
		readlink_result    READLINK(handle)              = 5;
		read_result        READ(extent)                  = 6;
		write_result       WRITE(write_args)             = 7;
		create_result      CREATE(create_args)           = 8;
		create_result      MKDIR(mkdir_args)             = 9;
		create_result      SYMLINK(symlink_args)         = 10;
		create_result      MKNOD(mknod_args)             = 11;
		change_result      REMOVE(place)                 = 12;
		change_result      RMDIR(place)                  = 13;
		rename_result      RENAME(rename_args)           = 14;
		link_result        LINK(link_args)               = 15;
		readdir_result     READDIR(readdir_args)         = 16;
		readdirplus_result READDIRPLUS(readdirplus_args) = 17;
		fsstat_result      FSSTAT(handle)                = 18;
		fsinfo_result      FSINFO(handle)                = 19;
		pathconf_result    PATHCONF(handle)              = 20;
		commit_result      COMMIT(extent)                = 21;
	} = 3;
} = 100003;

typedef string path<1024>;

/* MOUNT's statuses have the numbers of NFS's. */
struct mount_ok { handle root; unsigned flavors<>; };
union mount_result switch (status status) {
case NFS3_OK: mount_ok ok;
default:      void;
};

struct mounted  { string host<255>; path path; mounted *next; };
struct group    { string name<255>; group *next; };
struct exported { path path; group *groups; exported *next; };

typedef mounted  *mount_list;
typedef exported *export_list;

program MOUNT_PROGRAM {
	version MOUNT_V3 {
		void         MOUNT_NULL(void) = 0;
		mount_result MNT(path)        = 1;
		mount_list   DUMP(void)       = 2;
		void         UMNT(path)       = 3;
		void         UMNTALL(void)    = 4;
		export_list  EXPORT(void)     = 5;
	} = 3;
} = 100005;
