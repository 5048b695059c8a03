package main

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A subject is the attributes that name a certificate's holder. Their order does not
// count, since tools print them in either.
type subject []pkix.AttributeTypeAndValue

var attributeTypes = map[string]asn1.ObjectIdentifier{
	"CN":           {2, 5, 4, 3},
	"SERIALNUMBER": {2, 5, 4, 5},
	"C":            {2, 5, 4, 6},
	"L":            {2, 5, 4, 7},
	"ST":           {2, 5, 4, 8},
	"STREET":       {2, 5, 4, 9},
	"O":            {2, 5, 4, 10},
	"OU":           {2, 5, 4, 11},
	"POSTALCODE":   {2, 5, 4, 17},
	"UID":          {0, 9, 2342, 19200300, 100, 1, 1},
	"DC":           {0, 9, 2342, 19200300, 100, 1, 25},
	"EMAILADDRESS": {1, 2, 840, 113549, 1, 9, 1},
}

var (
	subjectPart = regexp.MustCompile(`(?s)(\\.|[^,+])+`)
	escapedRune = regexp.MustCompile(`(?s)\\(.)`)
)

// parseSubject reads a name such as "CN=alice, O=Example\, Inc.".
func parseSubject(text string) (parsed subject, err error) {
	for _, part := range subjectPart.FindAllString(text, -1) {
		name, value, found := strings.Cut(part, "=")
		id, known := attributeTypes[strings.ToUpper(strings.TrimSpace(name))]
		if !found || !known {
			names := strings.Join(slices.Sorted(maps.Keys(attributeTypes)), ", ")
			return nil, fmt.Errorf(`cannot read %q; write a subject as CN=alice,O=Example, with \ before any other comma or plus, and with these attributes: %s`, part, names)
		}
		value = escapedRune.ReplaceAllString(strings.TrimSpace(value), "$1")
		parsed = append(parsed, pkix.AttributeTypeAndValue{Type: id, Value: value})
	}
	return parsed, nil
}

func (s subject) is(other subject) bool {
	return len(s) == len(other) && s.within(other) && other.within(s)
}

func (s subject) within(other subject) bool {
	for _, a := range s {
		text, isText := a.Value.(string)
		isSame := func(b pkix.AttributeTypeAndValue) bool { return a.Type.Equal(b.Type) && b.Value == any(text) }
		if !isText || !slices.ContainsFunc(other, isSame) {
			return false
		}
	}
	return true
}
