package config

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/ebbgate/ebbgate/config/headername"
)

// HeaderRules modify the headers of a request or response. Remove is applied first, then Add. A header
// under the config key "set" is in both Remove and Add. No rule names a header in framingHeaders.
type HeaderRules struct {
	Remove []NamePattern
	Add    []Header
	Host   Template // replaces a request's Host header; nil keeps the client's
}

// Header is a header to add.
type Header struct {
	Name  string // as written in the config file, without normalization
	Value Template
}

// NamePattern is a header name normalized with headername.FoldByte, or a normalized prefix followed by
// "*".
type NamePattern string

func newNamePattern(name string) NamePattern {
	pattern := []byte(name)
	for i := range len(strings.TrimSuffix(name, "*")) {
		pattern[i] = headername.FoldByte(pattern[i])
	}
	return NamePattern(pattern)
}

// Matches reports whether name matches the pattern. It ignores case and treats any punctuation as "-",
// so that a client cannot bypass a rule with another spelling of the name.
func (p NamePattern) Matches(name []byte) bool {
	prefix, isPrefix := strings.CutSuffix(string(p), "*")
	return (isPrefix || len(name) == len(prefix)) && headername.HasPrefix(name, prefix)
}

// headerDirection selects whether header rules apply to requests or to responses.
type headerDirection bool

const requestDirection, responseDirection headerDirection = true, false

// newHeaderRulesSchema returns a schema that appends a route's rules to h, which already holds the
// rules inherited from route_defaults.
func newHeaderRulesSchema(h *HeaderRules, direction headerDirection) mappingSchema {
	const example = `names and values, such as "X-Frame-Options: DENY"`
	return mappingSchema{
		{"remove", listDecoder[NamePattern]{new([]NamePattern), func(p *NamePattern) valueDecoder {
			return scalarDecoder(func(name string) error {
				if err := checkRuleHeaderName(name); err != nil {
					return err
				}
				*p = h.addRemoveRule(name)
				return nil
			})
		}}},
		{"set", mapDecoder{example, direction.checkSettableHeader, func(name string) valueDecoder {
			if direction.isHost(name) {
				return templateDecoder{bindScalar(&h.Host, parseHostTemplate)}
			}
			h.addRemoveRule(name)
			return h.newAddDecoder(name)
		}}},
		{"add", mapDecoder{example, checkAddableHeader, h.newAddDecoder}},
	}
}

// addRemoveRule adds a rule that removes name, and deletes the earlier Add rules that match it. It
// copies the slices, because they may be shared with other routes.
func (h *HeaderRules) addRemoveRule(name string) NamePattern {
	pattern := newNamePattern(name)
	h.Remove = append(slices.Clip(h.Remove), pattern)
	h.Add = slices.DeleteFunc(slices.Clone(h.Add), func(header Header) bool { return pattern.Matches([]byte(header.Name)) })
	return pattern
}

// newAddDecoder returns the decoder of a header's value, or of a list of values. Each value becomes
// one header line.
func (h *HeaderRules) newAddDecoder(name string) valueDecoder {
	return templateDecoder{nonEmptyDecoder{bindList(new([]string), func(text string) (string, error) {
		template, err := parseTemplate(text, allPlaceholders)
		h.Add = append(slices.Clip(h.Add), Header{name, template})
		return text, err
	}), `set a value, or list the name under "remove"`}}
}

func (direction headerDirection) isHost(name string) bool {
	return direction == requestDirection && strings.EqualFold(name, "Host")
}

func (direction headerDirection) checkSettableHeader(name string) error {
	if direction.isHost(name) {
		return nil
	}
	return checkAddableHeader(name)
}

func checkAddableHeader(name string) error {
	if strings.Contains(name, "*") {
		return errors.New(`is a pattern, which is allowed only under "remove"`)
	}
	return checkRuleHeaderName(name)
}

var framingHeaders = []string{
	"connection", "content-length", "expect", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade",
}

func checkRuleHeaderName(name string) error {
	switch lower := strings.ToLower(name); {
	case lower == "host":
		return errors.New("can only be replaced, under request_headers.set")
	case slices.Contains(framingHeaders, lower):
		return errors.New("is a hop-by-hop or framing header, which the gateway manages; remove the rule")
	case strings.Contains(strings.TrimSuffix(name, "*"), "*") || name == "*":
		return errors.New(`may have "*" only after a prefix, such as "X-Debug-*"`)
	}
	return checkHeaderName(name)
}

func parseHostTemplate(text string) (Template, error) {
	t, err := parseTemplate(text, hostPlaceholders)
	if err == nil && (text == "" || !httpguts.ValidHostHeader(t.expandSample())) {
		return nil, errors.New(`is not a host with an optional port, such as "app.internal:8080"`)
	}
	return t, err
}
