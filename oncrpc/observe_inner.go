package oncrpc

// ObserveAs is for a handler that unwraps another call from its arguments and answers it,
// as package once does. It makes the server's observers see the inner call: proc, results
// and failure become the Proc, Results and Err of the [Exchange]. The Exchange's Call and
// Reply remain the outer messages. ObserveAs has no effect if the handler returns an
// error.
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
