package dynamic

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// The JSON values are nil, bool, string, json.Number and these two.
type (
	object map[string]any
	array  struct{ elements []any }
)

// parseJSON builds the tree from tokens, where json.Unmarshal would refuse a
// long list as too deep and would let a repeated key pass.
func parseJSON(text string) (any, error) {
	if !utf8.ValidString(text) {
		return nil, errors.New(`not UTF-8 (write other bytes as {"hex":"ff"})`)
	}
	text = strings.TrimPrefix(text, "\ufeff")
	tokens := json.NewDecoder(strings.NewReader(text))
	tokens.UseNumber()
	tree, err := buildTree(tokens)
	if err != nil && strings.Contains(text, "\n") {
		return nil, fmt.Errorf("line %d: %w", 1+strings.Count(text[:tokens.InputOffset()], "\n"), err)
	}
	return tree, err
}

func buildTree(tokens *json.Decoder) (any, error) {
	root := &array{}
	open := []any{root}
	for len(open) > 1 || len(root.elements) == 0 {
		token, err := nextToken(tokens)
		if err != nil {
			return nil, err
		}
		if token == json.Delim('}') || token == json.Delim(']') {
			open = open[:len(open)-1]
			continue
		}
		var value any
		switch parent := open[len(open)-1].(type) {
		case *array:
			value = valueOf(token)
			parent.elements = append(parent.elements, value)
		case object:
			key, _ := token.(string)
			if _, repeated := parent[key]; repeated {
				return nil, fmt.Errorf("the key %q comes twice in one object", brief(key))
			}
			token, err = nextToken(tokens)
			if err != nil {
				return nil, err
			}
			value = valueOf(token)
			parent[key] = value
		}
		switch value.(type) {
		case object, *array:
			open = append(open, value)
		}
	}
	if _, err := tokens.Token(); err != io.EOF {
		return nil, errors.New("not JSON (there is more after the value)")
	}
	return root.elements[0], nil
}

func nextToken(tokens *json.Decoder) (json.Token, error) {
	token, err := tokens.Token()
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		return nil, errors.New("not JSON (it ends too soon)")
	} else if err != nil {
		return nil, fmt.Errorf("not JSON (%w)", err)
	}
	return token, nil
}

func valueOf(token json.Token) any {
	switch token {
	case json.Delim('{'):
		return object{}
	case json.Delim('['):
		return &array{}
	}
	return token
}

// describe names a JSON value in a message.
func describe(v any) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case object:
		return "an object"
	case *array:
		return "an array"
	case string:
		return fmt.Sprintf("%q", brief(v))
	}
	return brief(fmt.Sprint(v))
}
