package history

import "encoding/json"

// MarshalJSON gives the verdict and, for each failure, the lines that it names.
func (r Report) MarshalJSON() ([]byte, error) {
	type failure struct {
		Subject  string  `json:"subject"`
		Verdict  Verdict `json:"verdict"`
		State    string  `json:"state,omitempty"`
		Lines    []int   `json:"lines,omitempty"`
		AtFault  int     `json:"at_fault,omitempty"`
		RanTwice bool    `json:"ran_twice,omitempty"`
	}
	failures := []failure{}
	for _, p := range r.Failures() {
		f := failure{Subject: p.Subject, Verdict: p.Verdict, State: p.State, RanTwice: p.Repeat != nil}
		for _, o := range p.Stuck {
			f.Lines = append(f.Lines, o.Line)
		}
		if o := p.AtFault(); o != nil {
			f.AtFault = o.Line
		}
		failures = append(failures, f)
	}
	return json.Marshal(struct {
		Verdict      Verdict   `json:"verdict"`
		Linearizable bool      `json:"linearizable"`
		Operations   int       `json:"operations"`
		Pending      int       `json:"pending"`
		Failures     []failure `json:"failures"`
	}{r.Verdict, r.Verdict == Linearizable, r.Operations, r.Pending, failures})
}
