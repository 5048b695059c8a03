package oncrpc

// ObserveAs is for a handler that unwraps another call from its arguments and answers it,
// as package once does. The server's observers then get proc, results and failure as the
// Proc, Results and Err of the [Exchange], unless the handler returns an error.
// Its Call and Reply stay the messages that travelled.
//
// The failure is nil after a success. The results must not change until the reply is sent.
func (c *Call) ObserveAs(proc Proc, results []byte, failure *Error) {
	c.inner = &innerCall{proc, results, failure}
}

type innerCall struct {
	proc    Proc
	results []byte
	failure *Error
}

func (c *innerCall) describe(x *Exchange) {
	x.Proc = c.proc
	x.Results = c.results
	if c.failure != nil {
		x.Err = c.failure
	}
}
