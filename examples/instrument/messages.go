package main

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/hapax-rpc/hapax/oncrpc"
)

const (
	identity   = "hapax,example supply,0,1.0"
	maxMessage = 4096

	// The bits of the status byte, from IEEE 488.2.
	messageAvailable = 0x10
	serviceRequested = 0x40
)

// execute runs one SCPI command, and ignores any that it does not know.
func (in *instrument) execute(s *session, command string) {
	s.link.output = nil
	name, value, _ := strings.Cut(strings.TrimSpace(command), " ")
	switch strings.ToUpper(name) {
	case "*IDN?":
		s.link.output = []byte(identity + "\n")
	case "VOLT?":
		s.link.output = fmt.Appendf(nil, "%g\n", in.volts)
	case "VOLT":
		if volts, err := strconv.ParseFloat(strings.TrimSpace(value), 64); err == nil {
			in.volts = volts
		}
	case "*OPC": // tell me when the earlier commands are complete, as they always are here
		s.requestService()
	}
}

func (in *instrument) DeviceWrite(ctx context.Context, _ *oncrpc.Call, arg WriteArgs) (WriteResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	s := sessionOf(ctx)
	l, code := in.use(s, arg.Link, arg.Flags, arg.LockTimeout)
	if code != NO_ERROR {
		return WriteResult{Error: code}, nil
	}
	if len(l.input)+len(arg.Data) > maxMessage {
		l.input = nil
		return WriteResult{Error: PARAMETER_ERROR}, nil
	}
	l.input = append(l.input, arg.Data...)
	if arg.Flags&FLAG_END != 0 {
		in.execute(s, string(l.input))
		l.input = nil
	}
	return WriteResult{Count: uint32(len(arg.Data))}, nil
}

func (in *instrument) DeviceRead(ctx context.Context, _ *oncrpc.Call, arg ReadArgs) (ReadResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	l, code := in.use(sessionOf(ctx), arg.Link, arg.Flags, arg.LockTimeout)
	if code != NO_ERROR {
		return ReadResult{Error: code}, nil
	}
	if len(l.output) == 0 {
		return ReadResult{Error: IO_TIMEOUT}, nil // commands finish at once, so waiting would not help
	}
	result := ReadResult{Data: l.output[:min(arg.Count, uint32(len(l.output)))]}
	if i := bytes.IndexByte(result.Data, byte(arg.Terminator)); i >= 0 && arg.Flags&FLAG_TERMINATOR != 0 {
		result.Data = result.Data[:i+1]
		result.Reason |= REASON_TERMINATOR
	}
	l.output = l.output[len(result.Data):]
	if uint32(len(result.Data)) == arg.Count {
		result.Reason |= REASON_COUNT
	}
	if len(l.output) == 0 {
		result.Reason |= REASON_END
	}
	return result, nil
}

func (in *instrument) DeviceReadstb(ctx context.Context, _ *oncrpc.Call, arg GenericArgs) (StatusResult, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	l, code := in.use(sessionOf(ctx), arg.Link, arg.Flags, arg.LockTimeout)
	if code != NO_ERROR {
		return StatusResult{Error: code}, nil
	}
	var result StatusResult
	if len(l.output) > 0 {
		result.StatusByte |= messageAvailable
	}
	if l.wantsService {
		result.StatusByte |= serviceRequested
	}
	l.wantsService = false
	return result, nil
}

func (in *instrument) DeviceClear(ctx context.Context, _ *oncrpc.Call, arg GenericArgs) (ErrorCode, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	l, code := in.use(sessionOf(ctx), arg.Link, arg.Flags, arg.LockTimeout)
	if code == NO_ERROR {
		l.input = nil
		l.output = nil
	}
	return code, nil
}
