package config

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// node is a YAML value with its anchors and merges resolved. A scalar remains text until the decoder
// of its key parses it, so 8080 and "8080" are equivalent, and a pool may be named "no".
type node struct {
	kind         nodeKind
	line         int
	text         string         // set for a scalar
	items        []*node        // set for a sequence
	entries      []mappingEntry // set for a mapping
	expandedSize int            // the approximate size in bytes with all aliases expanded
}

type mappingEntry struct {
	name  string
	line  int
	value *node
}

type nodeKind int

const (
	nullNode nodeKind = iota
	scalarNode
	sequenceNode
	mappingNode
)

// String describes the value for an error message.
func (n *node) String() string {
	return [...]string{nullNode: "no value", scalarNode: fmt.Sprintf("%.200q", n.text), sequenceNode: "a list", mappingNode: "a mapping"}[n.kind]
}

const (
	// maxExpandedSize prevents a few lines of aliases from expanding to billions of values, or to many
	// copies of a long value.
	maxExpandedSize = maxValues * nodeOverhead
	maxValues       = 500_000
	nodeOverhead    = 64
	// maxKeyLength is the maximum length of a mapping key in bytes. It bounds memory use, because the
	// path of each value repeats all of its parent keys.
	maxKeyLength = 256
)

// nodeResolver converts the YAML library's tree into nodes. An alias shares the node of its anchor and
// must come after the anchor, so the result is small and has no cycle.
type nodeResolver struct {
	*errorList
	anchors       map[*yaml.Node]*node
	hasFatalError bool // a value could not be resolved, so decoding would report misleading errors
}

func (r *nodeResolver) resolve(yamlNode *yaml.Node, key string) *node {
	n := &node{line: yamlNode.Line, expandedSize: nodeOverhead}
	if tag := yamlNode.Tag; yamlNode.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(tag, "!!") {
		r.addFatalError(n.line, key, fmt.Sprintf("the tag %s is not supported; write the value itself, or ${NAME}", tag))
	}
	switch yamlNode.Kind {
	case yaml.AliasNode:
		if anchored := r.anchors[yamlNode.Alias]; anchored != nil {
			return anchored
		}
		r.addFatalError(n.line, key, fmt.Sprintf("*%s is used inside its own anchor; write the value itself", yamlNode.Value))
	case yaml.SequenceNode:
		r.resolveSequence(n, yamlNode.Content, key)
	case yaml.MappingNode:
		r.resolveMapping(n, yamlNode.Content, key)
	default:
		if !isNull(yamlNode) {
			n.kind, n.text, n.expandedSize = scalarNode, yamlNode.Value, nodeOverhead+len(yamlNode.Value)
		}
	}
	if n.expandedSize > maxExpandedSize {
		if !r.hasFatalError {
			r.addFatalError(n.line, key, fmt.Sprintf("has over %d values or %dMB after its aliases are expanded; use fewer aliases", maxValues, maxExpandedSize/1_000_000))
		}
		*n = node{line: n.line, expandedSize: nodeOverhead}
	}
	if yamlNode.Anchor != "" {
		r.anchors[yamlNode] = n
	}
	return n
}

func isNull(yamlNode *yaml.Node) bool { return yamlNode.ShortTag() == "!!null" }

func (r *nodeResolver) addFatalError(line int, key, message string) {
	r.addError(line, key, message)
	r.hasFatalError = true
}

func (r *nodeResolver) resolveSequence(n *node, items []*yaml.Node, key string) {
	n.kind = sequenceNode
	for i, value := range items {
		item := r.resolve(value, formatItemKey(key, i))
		n.items = append(n.items, item)
		if n.expandedSize += item.expandedSize; n.expandedSize > maxExpandedSize {
			return
		}
	}
}

func (r *nodeResolver) resolveMapping(n *node, keysAndValues []*yaml.Node, key string) {
	n.kind = mappingNode
	var merged []*node
	lineByName := map[string]int{}
	for pair := range slices.Chunk(keysAndValues, 2) {
		name, line, isMerge := r.resolve(pair[0], key).text, pair[0].Line, pair[0].ShortTag() == "!!merge"
		if len(name) > maxKeyLength {
			r.addFatalError(line, key, fmt.Sprintf("the key %.40q is longer than %d bytes; shorten it", name, maxKeyLength))
			return
		}
		value := r.resolve(pair[1], joinKey(key, name))
		n.expandedSize += value.expandedSize
		switch {
		case isMerge && value.kind == sequenceNode:
			merged = append(merged, value.items...)
		case isMerge:
			merged = append(merged, value)
		case lineByName[name] != 0:
			r.addError(line, joinKey(key, name), fmt.Sprintf("is already set on line %d; keep one", lineByName[name]))
		default:
			lineByName[name] = line
			n.entries = append(n.entries, mappingEntry{name: name, line: line, value: value})
		}
		if n.expandedSize > maxExpandedSize {
			return
		}
	}
	// A mapping's own keys override merged keys, and earlier merges override later ones.
	for _, source := range merged {
		if source.kind != mappingNode && !r.hasFatalError {
			r.addError(source.line, key, fmt.Sprintf("cannot merge %v; << takes an alias of a mapping", source))
		}
		for _, e := range source.entries {
			if lineByName[e.name] == 0 {
				lineByName[e.name] = e.line
				n.entries = append(n.entries, e)
			}
		}
	}
}
