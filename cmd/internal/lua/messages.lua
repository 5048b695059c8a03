-- Messages

local RPCSEC_GSS, GSS_INTEGRITY, GSS_PRIVACY = 6, 2, 3
local gss_controls = {"RPCSEC_GSS_INIT", "RPCSEC_GSS_CONTINUE_INIT", "RPCSEC_GSS_DESTROY"}
local failures = {"PROG_UNAVAIL", "PROG_MISMATCH", "PROC_UNAVAIL", "GARBAGE_ARGS", "SYSTEM_ERR"}

-- The procedures that carry another call: the envelope of hapax's package once,
-- and those by which a portmapper forwards.
local ONCE_CALL = "542068291/1/4"
local forwarders = {["100000/2/5"] = "CALLIT", ["100000/3/5"] = "CALLIT", ["100000/4/5"] = "BCAST", ["100000/4/10"] = "INDIRECT"}

local wrappings = {} -- of calls, by frame and XID, because a reply does not say how it is wrapped
local first_copies = {} -- the frame and XID of each call in an envelope, by session and number

function proto.init()
	wrappings, first_copies = {}, {}
end

local function procedure_id(program, version, procedure)
	return string.format("%.0f/%.0f/%.0f", program, version, procedure)
end

local function take_procedure_id(r)
	local numbers = take(r, 12)
	return procedure_id(numbers(0, 4):uint(), numbers(4, 4):uint(), numbers(8, 4):uint())
end

local function take_auth(r)
	local flavor = take(r, 4):uint()
	return flavor, take(r, take(r, 4):uint())
end

-- enter_opaque moves into a variable-length opaque, and ends the message with it.
local function enter_opaque(r)
	local size = take(r, 4):uint()
	r.limit = math.min(r.limit, r.offset + size + (-size) % 4)
end

-- skip_header moves past an RPC header, and returns why no body follows, if none does.
-- It notes in wrapping what a call's credential says.
local function skip_header(r, is_call, wrapping)
	take(r, 8)
	if is_call then
		take(r, 16)
		local flavor, credential = take_auth(r)
		if flavor == RPCSEC_GSS and credential:len() >= 16 then
			wrapping.control = gss_controls[credential(4, 4):uint()]
			wrapping.service = credential(12, 4):uint()
		end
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
end

-- find_body is like skip_header, and also moves into the wrapping of RPCSEC_GSS.
local function find_body(r, is_call, wrapping)
	local absence = skip_header(r, is_call, wrapping) or wrapping.control
	if absence then
		return absence
	elseif wrapping.service == GSS_PRIVACY then
		return "encrypted"
	elseif wrapping.service == GSS_INTEGRITY then
		enter_opaque(r)
		take(r, 4)
	end
end

-- attempt runs read, and returns the problem that stopped it, if any.
local function attempt(read)
	local ok, problem = pcall(read)
	if not ok and type(problem) ~= "table" then
		error(problem, 0)
	end
	return not ok and problem or nil
end

local function new_reader(message)
	local r = {tvb = message.tvb, offset = message.offset, limit = math.huge}
	if message.after_mark and r.offset >= 4 then
		r.limit = r.offset + r.tvb(r.offset - 4, 4):uint() % 0x80000000
	elseif not message.cut then
		r.limit = r.tvb:len()
	end
	return r
end

-- show_body adds a message as one of procedure, and returns its summary. Before the
-- values, open(r, tree) may move to them or return why there are none.
local function show_body(message, root, procedure, open)
	local title = procedure.name .. (message.is_call and " Call" or " Reply")
	local r = new_reader(message)
	r.summary, r.remark = title, ""
	local whole = r.tvb(r.offset, math.min(r.limit, r.tvb:len()) - r.offset)
	local tree = root:add(proto, whole):append_text(", " .. title)
	tree:add(fields.procedure, procedure.name):set_generated()

	local problem = attempt(function()
		local absence = find_body(r, message.is_call, message.wrapping) or open and open(r, tree)
		if absence then
			r.summary = title .. " " .. absence
			return
		end
		for _, member in ipairs(message.is_call and procedure.call or procedure.reply) do
			show(r, tree, member.type, member, 0, {})
		end
	end)
	local summary = r.summary .. r.remark
	if problem then
		tree:add_proto_expert_info(problem.info, problem.text)
		summary = summary .. " [" .. problem.text .. "]"
	end
	tree:add(fields[own.summary], summary):set_generated()
	return summary
end

local function open_envelope(message, r, tree)
	if not message.is_call then
		local status = take(r, 4)
		tree:add(fields[own.once .. ".status"], status)
		if status:int() == 1 then
			return "ONCE_FAILED " .. (failures[take(r, 4):uint()] or "denied")
		elseif status:int() ~= 0 then
			return once_statuses[status:int()] or "an unknown status of the envelope"
		end
		return enter_opaque(r)
	end
	local session, seq = take(r, 16), take(r, 8)
	tree:add(fields[own.once .. ".session"], session)
	tree:add(fields[own.once .. ".seq"], seq)
	local slot = session:raw() .. seq:raw()
	first_copies[slot] = first_copies[slot] or {frame = message.frame, offset = message.offset}
	local first = first_copies[slot]
	r.remark = " (once seq=" .. tostring(seq:uint64())
	if first.frame ~= message.frame or first.offset ~= message.offset then
		tree:add(fields[own.once .. ".retry_of"], first.frame):set_generated()
		r.remark = r.remark .. ", retry of frame " .. first.frame
	end
	r.remark = r.remark .. ")"
	take(r, 12)
	return enter_opaque(r)
end

local function open_forwarded(message, r)
	r.remark = " (forwarded by " .. forwarders[message.id] .. ")"
	if message.is_call then
		take(r, 12)
	elseif message.version == 2 then
		take(r, 4) -- the port
	else
		take(r, take(r, 4):uint()) -- the address
	end
	return enter_opaque(r)
end

-- find_wrapping returns how a call is wrapped, and the procedure inside it if that is ours.
local function find_wrapping(message)
	local r, wrapping = new_reader(message), {}
	attempt(function()
		if find_body(r, true, wrapping) then
			return
		elseif message.id == ONCE_CALL then
			take(r, 24)
			wrapping.inner = procedures[take_procedure_id(r)]
		elseif forwarders[message.id] then
			wrapping.inner = procedures[take_procedure_id(r)]
		end
	end)
	return wrapping
end

-- show_message adds the summaries of a message, and of the one inside it, if they are ours.
local function show_message(message, root, summaries)
	message.id = procedure_id(message.program or -1, message.version or -1, message.procedure or -1)
	local procedure = procedures[message.id]
	if not (procedure or message.id == ONCE_CALL or forwarders[message.id]) then
		return
	end
	message.is_call = message.direction == 0
	local call = string.format("%.0f/%.0f", message.call_frame or message.frame, message.xid)
	message.wrapping = message.is_call and find_wrapping(message) or wrappings[call] or {}
	if next(message.wrapping) then
		wrappings[call] = message.wrapping
	end
	if procedure then
		summaries[#summaries + 1] = show_body(message, root, procedure)
	end
	if message.wrapping.inner then
		local open = message.id == ONCE_CALL and open_envelope or open_forwarded
		summaries[#summaries + 1] = show_body(message, root, message.wrapping.inner, function(r, tree)
			return open(message, r, tree)
		end)
	end
end

-- Lua cannot register an RPC program, so Wireshark's RPC dissector finds and
-- reassembles the messages, and this one runs after it and reads its fields.

-- Wireshark leaves a field out of the tree unless a script holds on to a Field for it.
local header_fields = {}
for filter, key in pairs({
	["rpc.msgtyp"] = "direction",
	["rpc.program"] = "program",
	["rpc.programversion"] = "version",
	["rpc.procedure"] = "procedure",
	["rpc.repframe"] = "call_frame",
}) do
	header_fields[filter] = {key = key, held = Field.new(filter)}
end
local xid_field, mark_field, comment_field = Field.new("rpc.xid"), Field.new("rpc.fraglen"), Field.new("frame.comment")

local function find_messages(pinfo)
	local messages, message = {}, nil
	for _, info in ipairs({all_field_infos()}) do
		local key = header_fields[info.name] and header_fields[info.name].key
		if info.name == "rpc.xid" then
			message = {
				frame = pinfo.number, xid = info.value, tvb = info.source, offset = info.offset,
				after_mark = mark_field() ~= nil, cut = pinfo.caplen < pinfo.len,
			}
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
		show_message(message, root, summaries)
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
