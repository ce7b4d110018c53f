package config

import (
	"strings"
	"testing"
)

func TestParse_InvalidFleet(t *testing.T) {
	const baseConfig = "listeners: [{address: ':80'}]\nroutes: [{pool: app}]\npools: {app: {}}\n"
	useTempDir(t)
	for keys, expected := range map[string]string{
		"name: edge":                                          "fleet.etcd",
		"etcd: ['http://e:2379']":                             "fleet.name",
		"name: a/b, etcd: 'http://e:1'":                       "is not a valid name",
		"name: edge, etcd: 'e:2379'":                          "a scheme, a host and a port",
		"name: edge, etcd: 'http://e:1/v3'":                   "a scheme, a host and a port",
		"name: edge, etcd: ['http://e:1', 'https://f:1']":     "use https for every URL",
		"name: edge, etcd: 'http://e:1', tls: {ca: ca.pem}":   "use https for every URL",
		"name: edge, etcd: 'https://e:1', tls: {cert: c.pem}": "fleet.tls.key",
		"name: edge, etcd: 'http://e:1', user: edge":          "fleet.password",
		"name: edge, etcd: 'http://e:1', lease: 2500ms":       "whole seconds",
	} {
		if _, err := Parse("ebbgate.yaml", []byte(baseConfig+"fleet: {"+keys+"}")); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", keys, err, expected)
		}
	}
}
