-- The rest is the same for every .x file: it walks the tables above.

local MAX_DEPTH = 100 -- of nested values; the nodes of a list are not nested
local MAX_ITEMS = 100000 -- values shown in a frame
local MAX_SUMMARY = 140 -- characters that a message adds to the Info column

-- new_protocol adds _x to a name for as long as Wireshark or another script has it.
local function new_protocol(wanted)
	for _ = 1, 100 do
		if not pcall(Field.new, wanted) then
			local free, made = pcall(Proto, wanted, wanted .. " (ONC RPC)")
			if free then
				return made, wanted
			end
		end
		wanted = wanted .. "_x"
	end
	error("Wireshark takes no protocol named " .. name)
end

local proto
proto, name = new_protocol(name)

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
	frame = {new = ProtoField.framenum},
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

local once_statuses = {
	[0] = "ONCE_OK", [1] = "ONCE_FAILED", [2] = "ONCE_FULL", [16] = "ONCE_RETRY", [17] = "ONCE_BADSESSION",
	[18] = "ONCE_STALE", [19] = "ONCE_MISORDERED", [20] = "ONCE_FALSE_RETRY", [21] = "ONCE_USE_TCP",
}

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
declare({name = "summary", field = own.summary, type = {kind = "string"}})
declare({name = "session", field = own.once .. ".session", type = {kind = "opaque"}})
declare({name = "seq", field = own.once .. ".seq", type = {kind = "uhyper"}})
declare({name = "status of the envelope", field = own.once .. ".status", type = {kind = "enum", names = once_statuses}})
declare({name = "retry of frame", field = own.once .. ".retry_of", type = {kind = "frame"}})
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
