/*
 * What a node keeps for Raft, in format 2. These encodings are in data
 * directories: never change one.
 */

/* An entry of the log. Its index is in its key. */
struct entry {
	unsigned hyper term;
	unsigned int   type; /* a raft.LogType */
	opaque         extensions<>;
	opaque         data<>;
};

/* Describes the file snapshots/ID/state.bin. */
struct snapshot {
	string         id<>;
	unsigned hyper index; /* of the last entry that it covers */
	unsigned hyper term;
	opaque         configuration<>; /* as Raft encodes it */
	unsigned hyper configuration_index;
	hyper          size;
	unsigned hyper crc; /* CRC-64/ECMA of the file */
};
