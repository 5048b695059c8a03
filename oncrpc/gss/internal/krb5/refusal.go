package krb5

import (
	"fmt"

	"github.com/jcmturner/gokrb5/v8/iana/errorcode"
)

// A Refusal is why a server turned a handshake down.
type Refusal struct {
	Code   int32 // from RFC 4120 §7.5.9
	Reason string
}

// Replay is the refusal of a token that has been seen before.
var Replay = &Refusal{errorcode.KRB_AP_ERR_REPEAT, "the token is a replay"}

// Major statuses of GSS-API (RFC 2203 appendix A).
const (
	majorDefectiveToken     = 9 << 16
	majorCredentialsExpired = 11 << 16
	majorFailure            = 13 << 16
)

// minorBase is what MIT Kerberos and Heimdal add to a code to make a minor status.
const minorBase = 0x96c73a00

// Status returns the refusal as GSS-API's major and minor status.
func (r *Refusal) Status() (major, minor uint32) {
	switch r.Code {
	case errorcode.KRB_AP_ERR_MSG_TYPE:
		major = majorDefectiveToken
	case errorcode.KRB_AP_ERR_TKT_EXPIRED:
		major = majorCredentialsExpired
	default:
		major = majorFailure
	}
	return major, minorBase + uint32(r.Code)
}

// Explain tells a client what to do about the status with which a server refused it.
func Explain(service string, major, minor uint32) error {
	switch minor - minorBase {
	case uint32(errorcode.KRB_AP_ERR_SKEW), uint32(errorcode.KRB_AP_ERR_TKT_NYV):
		return fmt.Errorf("the server's clock is over %v away from this host's or the KDC's; set the clocks", MaxSkew)
	case uint32(errorcode.KRB_AP_ERR_TKT_EXPIRED):
		return fmt.Errorf("by the server's clock the ticket for %s has expired; run kinit, and check the clocks", service)
	case uint32(errorcode.KRB_AP_ERR_NOT_US):
		return fmt.Errorf("the server has no key for %s; name a service that is in its keytab", service)
	case uint32(errorcode.KRB_AP_ERR_BADKEYVER), uint32(errorcode.KRB_AP_ERR_BAD_INTEGRITY):
		return fmt.Errorf("the server's key for %s is not the KDC's; give the server a current keytab", service)
	}
	return fmt.Errorf("the server refused the ticket for %s (GSS status %#x, %#x); see the server's log", service, major, minor)
}
