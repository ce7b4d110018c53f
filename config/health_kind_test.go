package config

import (
	"fmt"
	"strings"
	"testing"
)

// formatTCPConfig returns a config whose pool "db" has a TCP listener, and whose pool "app" has a route.
func formatTCPConfig(defaults, db string) string {
	return fmt.Sprintf(`listeners: [{address: ":80"}, {address: ":5432", pool: db}]
routes: [{pool: app}]
pool_defaults: {%s}
pools: {db: {%s}, app: {}}`, defaults, db)
}

func TestResolveHealthKind_Precedence(t *testing.T) {
	useTempDir(t)
	for _, c := range []struct {
		defaults, db  string
		dbTCP, appTCP bool
	}{
		{"health: true", "", true, false},
		{"health: {interval: 5s}", "health: {grpc: false}", true, false},
		{"health: true", "health: {tcp: false}", false, false},
		{"health: true", "health: {status: 204}", false, false},
		{"health: true", "health: {grpc: true}", false, false},
		{"health: {path: /up}", "", false, false},
		{"health: {path: /up}", "health: {tcp: true}", true, false},
		{"health: {tcp: true}", "health: {path: /up}", false, true},
	} {
		pools := loadConfig(t, formatTCPConfig(c.defaults, c.db)).Pools
		if db, app := pools[0].Health.TCP, pools[1].Health.TCP; db != c.dbTCP || app != c.appTCP {
			t.Errorf("%+v: Health.TCP is %t for db and %t for app", c, db, app)
		}
	}
}

func TestLoad_RejectsConflictingPoolKeys(t *testing.T) {
	useTempDir(t)
	for db, expected := range map[string]string{
		`health: {tcp: true, path: /up}`:                                           "health.tcp: only connects, so health.path would have no effect",
		`health: {tcp: true, grpc: true}`:                                          "health.tcp: only connects, so health.grpc would have no effect",
		`http_version: "1.1", upstreams: ["h2c://a:80"]`:                           `http_version: "1.1" contradicts h2c://a:80`,
		`http_version: "1.1", health: {grpc: true}`:                                `http_version: "1.1" contradicts health.grpc`,
		`http_version: "1.1", discover: {scheme: h2c, dns: {name: a, port: 8080}}`: `http_version: "1.1" contradicts discover.scheme`,
	} {
		if _, err := Load(writeConfig(t, formatTCPConfig("", db))); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: error = %v, expected %q", db, err, expected)
		}
	}
}
