-- For wireshark/*.lua. Wireshark 4.0 has Lua 5.2, and 4.4 has 5.4.
std = "lua52"
max_line_length = false -- the tables are generated
read_globals = {
	"ByteArray", "Dissector", "DissectorTable", "ENC_UTF_8", "Field", "Proto", "ProtoExpert", "ProtoField",
	"all_field_infos", "base", "dissect_tcp_pdus", "expert", "register_postdissector", "set_preference",
}
