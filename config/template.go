package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Template is text with placeholders for attributes of a request.
type Template []TemplatePart

// TemplatePart is literal text and the placeholder that follows it. Either may be empty.
type TemplatePart struct {
	Text        string
	Placeholder Placeholder
}

// Placeholder names an attribute of a request, in the syntax of the config file.
type Placeholder string

// The placeholders.
const (
	PlaceholderScheme    Placeholder = "{scheme}"
	PlaceholderHost      Placeholder = "{host}"      // without the port
	PlaceholderAuthority Placeholder = "{authority}" // with the port
	PlaceholderPath      Placeholder = "{path}"      // always starts with a slash
	PlaceholderQuery     Placeholder = "{query}"     // with its question mark, or empty
	PlaceholderTarget    Placeholder = "{target}"    // path and query
	PlaceholderMethod    Placeholder = "{method}"
	PlaceholderClient    Placeholder = "{client}"
	PlaceholderRequestID Placeholder = "{request_id}"
	PlaceholderTraceID   Placeholder = "{trace_id}"
)

var (
	hostPlaceholders = []Placeholder{PlaceholderHost, PlaceholderAuthority}
	urlPlaceholders  = []Placeholder{PlaceholderScheme, PlaceholderHost, PlaceholderAuthority, PlaceholderPath, PlaceholderQuery, PlaceholderTarget}
	allPlaceholders  = append(slices.Clip(urlPlaceholders), PlaceholderMethod, PlaceholderClient, PlaceholderRequestID, PlaceholderTraceID)
)

// placeholderPattern matches only a single word in braces, so that JSON needs no escaping.
var placeholderPattern = regexp.MustCompile(`\{\{[A-Za-z][\w.-]*\}\}|\{[A-Za-z][\w.-]*\}`)

func parseTemplate(text string, allowed []Placeholder) (Template, error) {
	if err := checkHeaderValue(text); err != nil {
		return nil, err
	}
	var t Template
	offset := 0
	for _, span := range placeholderPattern.FindAllStringIndex(text, -1) {
		before, word := text[offset:span[0]], text[span[0]:span[1]]
		switch offset = span[1]; {
		case strings.HasPrefix(word, "{{"):
			t = append(t, TemplatePart{Text: before + word[1:len(word)-1]})
		case slices.Contains(allowed, Placeholder(word)):
			t = append(t, TemplatePart{before, Placeholder(word)})
		case slices.Contains(allowed, equivalentPlaceholders[word]):
			return nil, fmt.Errorf("has another proxy's placeholder %s; write %s, or {%[1]s} for the text itself", word, equivalentPlaceholders[word])
		default:
			return nil, fmt.Errorf("has %s, which is not a placeholder here; use one of %s, or write {%[1]s} for the text itself",
				word, strings.Trim(fmt.Sprint(allowed), "[]"))
		}
	}
	if offset < len(text) {
		t = append(t, TemplatePart{Text: text[offset:]})
	}
	return t, nil
}

// expandSample replaces the URL placeholders with sample values, so that the form of the result can be
// validated. The samples for the request target contain nothing that could be parsed as a host.
func (t Template) expandSample() string {
	values := map[Placeholder]string{PlaceholderScheme: "https", PlaceholderHost: "h", PlaceholderAuthority: "h:1", PlaceholderPath: "/?", PlaceholderQuery: "?", PlaceholderTarget: "/?"}
	var b strings.Builder
	for _, p := range t {
		b.WriteString(p.Text + values[p.Placeholder])
	}
	return b.String()
}

// templateDecoder wraps the decoder of a value that may contain placeholders. It rejects another
// proxy's variables, and an unquoted placeholder, which YAML parses as a mapping.
type templateDecoder struct{ valueDecoder }

func (t templateDecoder) decode(d *decoder, n *node, key string) {
	if len(n.entries) == 1 && n.entries[0].value.kind == nullNode && slices.Contains(allPlaceholders, Placeholder("{"+n.entries[0].name+"}")) {
		d.addError(n.line, key, fmt.Sprintf(`YAML reads a placeholder as a mapping; write "{%s}" in quotes`, n.entries[0].name))
		return
	}
	for _, item := range append([]*node{n}, n.items...) {
		if err := checkForeignVariables(item.text); err != nil {
			d.addError(item.line, key, fmt.Sprintf("%v %v", item, err))
			return
		}
	}
	t.valueDecoder.decode(d, n, key)
}
