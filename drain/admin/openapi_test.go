package admin

import (
	"encoding"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/ebbgate/ebbgate/drain"
)

// These types are the subset of OpenAPI that the test compares with the code.
type (
	document struct {
		Paths      map[string]map[string]operation
		Components struct {
			Parameters map[string]documentedParameter
			Schemas    map[string]schema
		}
	}
	operation struct {
		Parameters []documentedParameter
		Responses  map[string]struct {
			Content map[string]struct{ Schema schema }
		}
	}
	documentedParameter struct {
		Ref      string `yaml:"$ref"`
		Name, In string
	}
	schema struct {
		Ref        string            `yaml:"$ref,omitempty"`
		Type       string            `yaml:"type,omitempty"`
		Required   []string          `yaml:"required,omitempty,flow"`
		Properties map[string]schema `yaml:"properties,omitempty"`
		Items      *schema           `yaml:"items,omitempty"`
		Values     *schema           `yaml:"additionalProperties,omitempty"`
	}
)

func TestOpenAPI_MatchesHandler(t *testing.T) {
	text, err := os.ReadFile("../../docs/openapi.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var doc document
	if err := yaml.Unmarshal(text, &doc); err != nil {
		t.Fatal(err)
	}

	types := schemaSet{}
	types.buildSchema(reflect.TypeFor[Problem]())
	types.buildSchema(reflect.TypeFor[drain.Event]())
	for pattern, route := range (handler{}).listRoutes() {
		method, path, _ := strings.Cut(strings.ReplaceAll(pattern, "...", ""), " ")
		op, isDocumented := doc.Paths[path][strings.ToLower(method)]
		if !isDocumented {
			t.Errorf("%s is not documented", pattern)
			continue
		}
		delete(doc.Paths[path], strings.ToLower(method))
		if actual, expected := doc.listParameters(op), probeParameters(method, path); !slices.Equal(actual, expected) {
			t.Errorf("%s has the documented parameters %v, expected %v", pattern, actual, expected)
		}
		if serve := reflect.TypeOf(route); serve.NumOut() > 0 {
			expectSchema(t, "the response of "+pattern, op.Responses["200"].Content["application/json"].Schema, types.buildSchema(serve.Out(0)))
		}
	}
	for path, operations := range doc.Paths {
		for method := range operations {
			t.Errorf("%s %s is documented, but has no route", method, path)
		}
	}
	for name, expected := range types {
		expectSchema(t, "components.schemas."+name, doc.Components.Schemas[name], expected)
		delete(doc.Components.Schemas, name)
	}
	if unusedSchemas := slices.Sorted(maps.Keys(doc.Components.Schemas)); len(unusedSchemas) > 0 {
		t.Errorf("the schemas %v are documented, but no response uses them", unusedSchemas)
	}
}

func expectSchema(t *testing.T, label string, actual, expected schema) {
	t.Helper()
	slices.Sort(actual.Required)
	if !reflect.DeepEqual(actual, expected) {
		text, _ := yaml.Marshal(expected)
		t.Errorf("%s should be:\n%s", label, text)
	}
}

func (doc document) listParameters(op operation) (names []string) {
	for _, p := range op.Parameters {
		if name, isRef := strings.CutPrefix(p.Ref, "#/components/parameters/"); isRef {
			p = doc.Components.Parameters[name]
		}
		names = append(names, p.In+" "+p.Name)
	}
	return slices.Sorted(slices.Values(names))
}

// probeParameters returns a route's parameters. It sends an unknown query parameter, and reads the
// accepted ones from the error response.
func probeParameters(method, path string) (names []string) {
	for _, match := range regexp.MustCompile(`{(\w+)}`).FindAllStringSubmatch(path, -1) {
		names = append(names, "path "+match[1])
	}
	response := httptest.NewRecorder()
	NewHandler(nil, nil).ServeHTTP(response, httptest.NewRequest(method, path+"?nonsense=1", http.NoBody))
	for name := range strings.FieldsSeq(regexp.MustCompile(`accepts \[(.*)\]`).FindStringSubmatch(response.Body.String())[1]) {
		names = append(names, "query "+name)
	}
	return slices.Sorted(slices.Values(names))
}

// schemaSet maps the name of each struct type that buildSchema has visited to the schema of its JSON
// encoding.
type schemaSet map[string]schema

func (s schemaSet) buildSchema(t reflect.Type) schema {
	switch kind, zero := t.Kind(), reflect.Zero(t); {
	case kind == reflect.Pointer:
		return s.buildSchema(t.Elem())
	case kind == reflect.String || t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return schema{Type: "string"}
	case kind == reflect.Bool:
		return schema{Type: "boolean"}
	case zero.CanInt() || zero.CanUint():
		return schema{Type: "integer"}
	case zero.CanFloat():
		return schema{Type: "number"}
	case kind == reflect.Slice:
		return schema{Type: "array", Items: new(s.buildSchema(t.Elem()))}
	case kind == reflect.Map:
		return schema{Type: "object", Values: new(s.buildSchema(t.Elem()))}
	}
	object := schema{Type: "object", Properties: map[string]schema{}}
	for _, field := range reflect.VisibleFields(t) {
		if name, options, _ := strings.Cut(field.Tag.Get("json"), ","); field.IsExported() && (name != "" || !field.Anonymous) {
			object.Properties[name] = s.buildSchema(field.Type)
			if options == "" {
				object.Required = append(object.Required, name)
			}
		}
	}
	slices.Sort(object.Required)
	name := t.Name()
	if name == "Status" && t != reflect.TypeFor[Status]() {
		name = "UpstreamStatus"
	}
	s[name] = object
	return schema{Ref: "#/components/schemas/" + name}
}
