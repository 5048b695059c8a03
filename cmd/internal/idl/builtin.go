package idl

// cScalars are the names that C's RPC headers give to XDR's scalars.
var cScalars = map[string]Kind{
	"bool_t": Bool,

	// RFC 1813 defines these, and later RFCs take them for granted.
	"int32": Int, "uint32": Uint, "int64": Hyper, "uint64": Uhyper,

	"int8_t": Int, "int16_t": Int, "int32_t": Int, "enum_t": Int,

	"u_char": Uint, "u_short": Uint, "u_int": Uint, "u_long": Uint,
	"uchar": Uint, "ushort": Uint, "uint": Uint, "ulong": Uint,
	"uchar_t": Uint, "ushort_t": Uint, "uint_t": Uint, "ulong_t": Uint,
	"uint8_t": Uint, "uint16_t": Uint, "uint32_t": Uint,
	"u_int8_t": Uint, "u_int16_t": Uint, "u_int32_t": Uint,
	"rpcprog_t": Uint, "rpcvers_t": Uint, "rpcproc_t": Uint, "rpcprot_t": Uint, "rpcport_t": Uint,

	"int64_t": Hyper, "quad_t": Hyper, "longlong_t": Hyper,

	"uint64_t": Uhyper, "u_int64_t": Uhyper, "u_quad_t": Uhyper, "u_longlong_t": Uhyper, "u_hyper": Uhyper,
}

// cTypes are the other types that C's RPC library has codecs for.
var cTypes = map[string]string{
	"netobj":    "typedef opaque netobj<1024>;",
	"des_block": "typedef opaque des_block[8];",
	"netbuf":    "struct netbuf { unsigned int maxlen; opaque buf<>; };",

	// NFS 4.1 takes this one from RFC 5531.
	"authsys_parms": "struct authsys_parms { unsigned stamp; string machinename<255>; unsigned uid; unsigned gid; unsigned gids<16>; };",
}

// cConstants are the truth values, and the flavors of credential (RFC 5531 §8.2).
var cConstants = map[string]int64{
	"FALSE": 0, "TRUE": 1,

	"AUTH_NONE": 0, "AUTH_SYS": 1, "AUTH_SHORT": 2, "AUTH_DH": 3, "RPCSEC_GSS": 6,
	"AUTH_NULL": 0, "AUTH_UNIX": 1, "AUTH_DES": 3,
}

// builtinType returns the type that ref means when the spec does not define it, or nil.
func (r *resolver) builtinType(ref *Type) *Type {
	if kind, ok := cScalars[ref.Name]; ok {
		return &Type{Decl: Decl{Pos: ref.Pos}, Kind: kind}
	}
	text, ok := cTypes[ref.Name]
	if !ok {
		return nil
	}
	tokens := newLexer(&source{"built-in", text}).line()
	defs, _ := parse(append(tokens, token{kind: tokEnd}))
	t := defs[0].(*Type)
	t.Pos = ref.Pos
	r.types[t.Name] = t
	r.spec.Defs = append(r.spec.Defs, t)
	return t
}
