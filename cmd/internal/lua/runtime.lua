-- The rest is the same for every .x file: it walks the tables above.

local MAX_DEPTH = 100 -- of nested values; the nodes of a list are not nested
local MAX_ITEMS = 100000 -- values shown in a frame
local MAX_SUMMARY = 140 -- characters that a message adds to the Info column

-- Wireshark's own dissector may have the name already.
local free, proto = pcall(Proto, name, name .. " (ONC RPC)")
if not free then
	name = name .. "_x"
	proto = Proto(name, name .. " (ONC RPC)")
end

local mismatch = ProtoExpert.new(name .. "._mismatch", "The message does not match the .x file",
	expert.group.PROTOCOL, expert.severity.WARN)
local partial = ProtoExpert.new(name .. "._partial", "The rest of the message is not shown",
	expert.group.UNDECODED, expert.severity.NOTE)
proto.experts = {mismatch, partial}

-- Fields

local scalars = {
	int = {size = 4, new = ProtoField.int32, read = "int"},
	uint = {size = 4, new = ProtoField.uint32, read = "uint"},
	hyper = {size = 8, new = ProtoField.int64, read = "int64"},
	uhyper = {size = 8, new = ProtoField.uint64, read = "uint64"},
	float = {size = 4, new = ProtoField.float, read = "float"},
	double = {size = 8, new = ProtoField.double, read = "float"},
	bool = {size = 4, new = ProtoField.bool, read = "uint"},
	enum = {size = 4, read = "int"},
	string = {new = ProtoField.string},
	opaque = {new = ProtoField.bytes},
}

local function resolve(t)
	while type(t) == "string" do
		t = types[t].type
	end
	return t
end

-- element returns the type inside any arrays and optionals.
local function element(t)
	for _ = 1, MAX_DEPTH do
		t = resolve(t)
		if not t.of then
			break
		end
		t = t.of
	end
	return t
end

local fields, registered = {}, {}

local function declare(member)
	if not fields[member.field] then
		local t, filter = element(member.type), name .. "." .. member.field
		if t.kind == "enum" then
			fields[member.field] = ProtoField.int32(filter, member.name, base.DEC, t.names)
		elseif scalars[t.kind] then
			fields[member.field] = scalars[t.kind].new(filter, member.name)
		else
			fields[member.field] = ProtoField.none(filter, member.name)
		end
		registered[#registered + 1] = fields[member.field]
	end
end

declare({name = "procedure", field = "procedure", type = {kind = "string"}})
for _, definition in pairs(types) do
	declare(definition)
	for _, member in ipairs(type(definition.type) == "table" and definition.type.members or {}) do
		declare(member)
	end
end
for _, procedure in pairs(procedures) do
	for _, member in ipairs(procedure.call) do
		declare(member)
	end
	for _, member in ipairs(procedure.reply) do
		declare(member)
	end
end
proto.fields = registered

-- Decoding. A reader r has the bytes of one message, and gathers its summary.

local items_left

local function stop(info, text)
	error({info = info, text = text})
end

local function spend(depth)
	items_left = items_left - 1
	if depth > MAX_DEPTH or items_left < 0 then
		stop(partial, "The message has too many values, or nests too deeply, to show them all")
	end
end

local function take(r, size)
	local padded = size + (-size) % 4
	if r.offset + padded > r.limit then
		stop(mismatch, "The message ends too soon")
	elseif r.offset + size > r.tvb:len() then
		stop(partial, "The capture holds only the start of the message")
	end
	r.offset = r.offset + padded
	return r.tvb(r.offset - padded, size)
end

local function take_length(r, t)
	local n = t.size or take(r, 4):uint()
	if t.max and n > t.max then
		stop(mismatch, string.format("A length of %.0f is over its bound of %.0f", n, t.max))
	end
	return n
end

local escapes = {["\t"] = "\\t", ["\n"] = "\\n", ["\r"] = "\\r", ['"'] = '\\"', ["\\"] = "\\\\"}

-- preview returns the start of some bytes, and whether they are text: UTF-8
-- with nothing in it that could steer a terminal.
local function preview(range)
	local n = range:len()
	if n == 0 then
		return '""', true
	end
	local size = math.min(n, 32)
	while size < n and size > 29 and range(size, 1):bitfield(0, 2) == 2 do -- inside a character
		size = size - 1
	end
	local head = range(0, size):raw()
	local text = head:gsub('[\t\n\r"\\]', escapes)
	local steers = text:find("[\0-\31\127]") or text:find("\194[\128-\159]")
		or text:find("\226\128[\168-\174]") or text:find("\226\129[\166-\169]")
	if not steers and range(0, size):string(ENC_UTF_8) == head then
		return '"' .. text .. (size < n and '"...' or '"'), true
	end
	return range(0, math.min(n, 8)):bytes():tohex(true) .. (n > 8 and "..." or ""), false
end

local function show_scalar(r, tree, t, member, aliases)
	local scalar = scalars[t.kind]
	local range = take(r, scalar.size or take_length(r, t))
	local function add(field)
		if t.kind == "string" then
			return tree:add(fields[field], range, range:len() == 0 and "" or range:string(ENC_UTF_8))
		end
		return tree:add(fields[field], range)
	end
	local item = add(member.field)
	for _, alias in ipairs(aliases) do
		if alias ~= member.field then
			add(alias):set_hidden()
		end
	end

	local text, is_text
	if scalar.read then
		local value = range[scalar.read](range)
		text = t.kind == "bool" and tostring(value ~= 0) or tostring(value)
		if t.kind == "enum" and t.names[value] then
			return t.names[value]
		end
	else
		text, is_text = preview(range)
		if is_text and t.kind == "opaque" then
			item:set_text(member.name .. ": " .. text)
		end
	end
	return member.name .. "=" .. text
end

local show

-- The last member of a list leads to its next node, which is shown beside it.
local function show_struct(r, tree, t, member, depth)
	local next_node = t.list and t.members[#t.members]
	repeat
		local start = r.offset
		local node = tree:add(fields[member.field], take(r, 0))
		for _, inner in ipairs(t.members) do
			if inner ~= next_node then
				show(r, node, inner.type, inner, depth + 1, {})
			end
		end
		node:set_len(r.offset - start)
		spend(depth)
	until not next_node or take(r, 4):uint() == 0
end

-- The first member of a union is its discriminant. Arms maps its values, and
-- "default", to the number of a member, or to 0 for void.
local function show_union(r, tree, t, member, depth)
	local start = r.offset
	local node = tree:add(fields[member.field], take(r, 0))
	show(r, node, t.members[1].type, t.members[1], depth + 1, {})
	local arm = t.arms[r.tvb(start, 4):int()] or t.arms.default
	if not arm then
		stop(mismatch, "No arm of the union has this " .. t.members[1].name)
	elseif arm > 0 then
		show(r, node, t.members[arm].type, t.members[arm], depth + 1, {})
	end
	node:set_len(r.offset - start)
end

local function show_array(r, tree, t, member, depth, aliases)
	local start = r.offset
	local node = tree:add(take(r, 0), member.name)
	local n = take_length(r, t)
	node:append_text(string.format(": %.0f %s", n, n == 1 and "item" or "items"))
	for _ = 1, n do
		show(r, node, t.of, member, depth + 1, {table.unpack(aliases)})
	end
	node:set_len(r.offset - start)
end

-- show adds a value of type t as member. A scalar can also be filtered by the
-- names of its type, which are gathered in aliases.
function show(r, tree, t, member, depth, aliases)
	spend(depth)
	while type(t) == "string" do
		aliases[#aliases + 1] = types[t].field
		t = types[t].type
	end
	if t.kind == "struct" then
		show_struct(r, tree, t, member, depth)
	elseif t.kind == "union" then
		show_union(r, tree, t, member, depth)
	elseif t.kind == "array" then
		show_array(r, tree, t, member, depth, aliases)
	elseif t.kind == "optional" then
		local present = take(r, 4)
		if present:uint() ~= 0 then
			show(r, tree, t.of, member, depth + 1, aliases)
		else
			tree:add(present, member.name .. ": none")
		end
	else
		local text = show_scalar(r, tree, t, member, aliases)
		if #r.summary <= MAX_SUMMARY then
			r.summary = r.summary .. " " .. text
			r.summary = r.summary .. (#r.summary > MAX_SUMMARY and " ..." or "")
		end
	end
end

-- Messages

local RPCSEC_GSS, GSS_INTEGRITY, GSS_PRIVACY = 6, 2, 3
local failures = {"PROG_UNAVAIL", "PROG_MISMATCH", "PROC_UNAVAIL", "GARBAGE_ARGS", "SYSTEM_ERR"}
local gss_services = {} -- by XID, because a reply does not say how it is wrapped

local function take_auth(r)
	local flavor = take(r, 4):uint()
	return flavor, take(r, take(r, 4):uint())
end

-- skip_header moves past an RPC header, and returns why no body follows, if none does.
local function skip_header(r, is_call)
	local xid = take(r, 8)(0, 4):uint()
	if is_call then
		take(r, 16)
		local flavor, credential = take_auth(r)
		gss_services[xid] = flavor == RPCSEC_GSS and credential:len() >= 16 and credential(12, 4):uint() or nil
		take_auth(r)
	elseif take(r, 4):uint() ~= 0 then
		return take(r, 4):uint() == 0 and "RPC_MISMATCH" or "AUTH_ERROR"
	else
		take_auth(r)
		local status = take(r, 4):uint()
		if status ~= 0 then
			return failures[status] or "not accepted"
		end
	end
	if gss_services[xid] == GSS_PRIVACY then
		return "encrypted"
	elseif gss_services[xid] == GSS_INTEGRITY then
		take(r, 8)
	end
end

-- show_message returns the summary of a message, or nil if it is not ours.
local function show_message(message, root)
	local procedure = procedures[string.format("%.0f/%.0f/%.0f", message.program or -1, message.version or -1, message.procedure or -1)]
	if not procedure then
		return nil
	end
	local is_call = message.direction == 0
	local title = procedure.name .. (is_call and " Call" or " Reply")
	local r = {tvb = message.tvb, offset = message.offset, limit = math.huge, summary = title}
	if message.after_mark and r.offset >= 4 then
		r.limit = r.offset + r.tvb(r.offset - 4, 4):uint() % 0x80000000
	elseif not message.cut then
		r.limit = r.tvb:len()
	end
	local whole = r.tvb(r.offset, math.min(r.limit, r.tvb:len()) - r.offset)
	local tree = root:add(proto, whole):append_text(", " .. title)
	tree:add(fields.procedure, procedure.name):set_generated()

	local ok, problem = pcall(function()
		local failure = skip_header(r, is_call)
		if failure then
			r.summary = title .. " " .. failure
			return
		end
		for _, member in ipairs(is_call and procedure.call or procedure.reply) do
			show(r, tree, member.type, member, 0, {})
		end
	end)
	if not ok and type(problem) ~= "table" then
		error(problem, 0)
	elseif not ok then
		tree:add_proto_expert_info(problem.info, problem.text)
		r.summary = r.summary .. " [" .. problem.text .. "]"
	end
	return r.summary
end

-- Lua cannot register an RPC program, so Wireshark's RPC dissector finds and
-- reassembles the messages, and this one runs after it and reads its fields.

local header_fields = {
	["rpc.msgtyp"] = "direction",
	["rpc.program"] = "program",
	["rpc.programversion"] = "version",
	["rpc.procedure"] = "procedure",
}
local xid_field, mark_field, comment_field = Field.new("rpc.xid"), Field.new("rpc.fraglen"), Field.new("frame.comment")
for filter in pairs(header_fields) do
	Field.new(filter) -- or Wireshark may leave it out
end

local function find_messages(pinfo)
	local messages, message = {}, nil
	for _, info in ipairs({all_field_infos()}) do
		local key = header_fields[info.name]
		if info.name == "rpc.xid" then
			message = {tvb = info.source, offset = info.offset, after_mark = mark_field() ~= nil, cut = pinfo.caplen < pinfo.len}
			messages[#messages + 1] = message
		elseif key and message and not message[key] then
			message[key] = info.value
		end
	end
	return messages
end

function proto.dissector(_, pinfo, root)
	if not xid_field() then
		return
	end
	items_left = MAX_ITEMS
	local summaries = {}
	for _, message in ipairs(find_messages(pinfo)) do
		summaries[#summaries + 1] = show_message(message, root)
	end
	if #summaries > 0 then
		local comment = comment_field()
		pinfo.cols.protocol:clear_fence()
		pinfo.cols.protocol = name:upper()
		pinfo.cols.info:clear_fence()
		pinfo.cols.info = (comment and "[" .. comment.value .. "] " or "") .. table.concat(summaries, "; ")
	end
end

register_postdissector(proto)
set_preference("rpc.dissect_unknown_programs", true)
for _, port in ipairs(ports) do
	DissectorTable.get("udp.port"):add(port, Dissector.get("rpc"))
	DissectorTable.get("tcp.port"):add(port, Dissector.get("rpc-tcp"))
end
