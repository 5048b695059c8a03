package main

import (
	"errors"
	"net/http/httptest"
	"testing"
)

func TestHealthPage(t *testing.T) {
	for _, c := range []struct {
		trouble error
		code    int
		text    string
	}{{nil, 200, "ok\n"}, {errors.New("no leader"), 503, "no leader\n"}} {
		response := httptest.NewRecorder()
		healthPage(func() error { return c.trouble })(response, httptest.NewRequest("GET", "/healthz", nil))
		if response.Code != c.code || response.Body.String() != c.text {
			t.Errorf("with %v: %d %q", c.trouble, response.Code, response.Body)
		}
	}
}
