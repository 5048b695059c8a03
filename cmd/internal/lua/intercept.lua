-- Interception
--
-- Wireshark gives the body of a message to its own dissector of that program number. That
-- dissector calls another program's messages malformed, and the portmapper's locks the
-- columns of a forwarded call. So this part runs before Wireshark's RPC dissector, and
-- gives it only the header of such a message. It passes on all other messages whole.

local front = new_protocol(name .. "_rpc")
local rpc = Dissector.get("rpc")
local PORTMAPPER, PORTMAPPER_PORT = 100000, 111
local CALL_HEAD, LAST_FRAGMENT, MAX_RECORD = 24, 0x80000000, 16 * 1024 * 1024

-- All of hapax's dissectors share these, since only one of them sees a message first.
package.loaded.hapax_interception = package.loaded.hapax_interception or {borrowed = {}, procedures = {}, calls = {}}
local shared = package.loaded.hapax_interception
for _, program in ipairs(borrowed) do
	shared.borrowed[program] = true
end
for id in pairs(procedures) do
	shared.procedures[id] = true
end

function front.init()
	shared.calls = {}
end

-- is_call makes the checks by which Wireshark recognises a call at offset.
local function is_call(tvb, offset)
	if tvb:len() < offset + CALL_HEAD or tvb(offset + 4, 4):uint() ~= 0 or tvb(offset + 8, 4):uint() ~= 2 then
		return false
	end
	local program = tvb(offset + 12, 4):uint()
	return shared.borrowed[program] or program ~= 0 and program ~= 0xffffffff and tvb(offset + 16, 4):uint() <= 10
end

local function wants_call(tvb)
	local r, wanted = {tvb = tvb, offset = 12, limit = math.huge}, false
	attempt(function()
		local id = take_procedure_id(r)
		wanted = shared.borrowed[tvb(12, 4):uint()] or forwarders[id] and shared.procedures[id]
		if forwarders[id] and not wanted then
			r.offset = 0
			skip_header(r, true, {})
			wanted = shared.procedures[take_procedure_id(r)]
		end
	end)
	return wanted
end

local function wants_reply(tvb, pinfo)
	return tvb:len() >= 12 and tvb(4, 4):uint() == 1 and shared.calls[pinfo.dst_port .. tvb:raw(0, 4)]
end

local function pass_message(tvb, pinfo, root)
	local calling = is_call(tvb, 0)
	local r = {tvb = tvb, offset = 0, limit = math.huge}
	local wanted = calling and wants_call(tvb) or wants_reply(tvb, pinfo)
	if wanted and calling then
		shared.calls[pinfo.src_port .. tvb:raw(0, 4)] = true
	end
	if wanted and not attempt(function() skip_header(r, calling, {}) end) then
		tvb = tvb(0, r.offset):tvb()
	end
	pcall(rpc.call, rpc, tvb, pinfo, root) -- Wireshark shows by itself what is wrong with a frame
	pinfo.conversation = front -- which Wireshark's dissector has just taken for itself
end

-- record_size returns 0 while more is to come.
local function record_size(tvb, _, offset)
	local size = 0
	repeat
		if tvb:len() < offset + size + 4 then
			return 0
		end
		local mark = tvb(offset + size, 4):uint()
		size = size + 4 + mark % LAST_FRAGMENT
		if size > MAX_RECORD then -- not a record: the capture has a hole
			return tvb:len() - offset
		end
	until mark >= LAST_FRAGMENT
	return size
end

local function pass_record(tvb, pinfo, root)
	local message, offset = ByteArray.new(), 0
	while offset + 4 < tvb:len() do
		local size = math.min(tvb(offset, 4):uint() % LAST_FRAGMENT, tvb:len() - offset - 4)
		if size > 0 then
			message:append(tvb:bytes(offset + 4, size))
		end
		offset = offset + 4 + size
	end
	if message:len() > 0 then
		pass_message(message:tvb("RPC record"), pinfo, root)
	end
	return tvb:len()
end

local TCP = 2 -- as a port_type

local function pass(tvb, pinfo, root)
	if pinfo.port_type == TCP then
		pinfo.conversation = front
		dissect_tcp_pdus(tvb, root, 4, record_size, pass_record)
	else
		pass_message(tvb, pinfo, root)
	end
	return tvb:len()
end

front.dissector = pass

-- Wireshark tries first the heuristic that last succeeded. So this one must take
-- every call, or Wireshark's own would get ahead of it.
local function recognise(tvb, pinfo, root)
	local on_tcp = pinfo.port_type == TCP
	if is_call(tvb, on_tcp and 4 or 0) or not on_tcp and wants_reply(tvb, pinfo) then
		pass(tvb, pinfo, root)
		return true
	end
	return false
end

-- Lua can't pass a TCP segment on, so it must cut records itself. Wireshark does
-- that better, and keeps TCP unless a program number is borrowed.
local tcp_dissector = Dissector.get("rpc-tcp")
front:register_heuristic("udp", recognise)
if #borrowed > 0 then
	front:register_heuristic("tcp", recognise)
	tcp_dissector = front
end
for _, port in ipairs(ports) do
	DissectorTable.get("udp.port"):add(port, front)
	DissectorTable.get("tcp.port"):add(port, tcp_dissector)
end
DissectorTable.get("udp.port"):add(PORTMAPPER_PORT, front)
if shared.borrowed[PORTMAPPER] and #borrowed > 0 then
	DissectorTable.get("tcp.port"):add(PORTMAPPER_PORT, front)
end
