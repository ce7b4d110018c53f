package config

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/ebbgate/ebbgate/testenv/expect"
)

func formatTLSConfig(keys string, hosts ...string) string {
	text := fmt.Sprintf("listeners: [{address: ':8443', tls: {%s}}]\npools: {app: {}}\nroutes:\n", keys)
	for i, host := range hosts {
		text += fmt.Sprintf("  - {host: %q, path: /%d, pool: app}\n", host, i)
	}
	return text + "  - pool: app\n"
}

func TestLoad_InvalidTLS(t *testing.T) {
	const acmeWithTerms = "acme: {agree_terms: true}"
	useTempDir(t)
	for text, expected := range map[string]string{
		formatTLSConfig(""):                                                                      `1: listeners[0].tls: has no certificate`,
		formatTLSConfig("cert: a"):                                                               `1: listeners[0].tls.key: is missing`,
		formatTLSConfig("certificates: [{key: a}]"):                                              `1: listeners[0].tls.certificates[0].cert: is missing`,
		formatTLSConfig("local: true, client_auth: optional"):                                    `1: listeners[0].tls.client_ca: is missing`,
		formatTLSConfig("acme: {}", "a.example"):                                                 `1: listeners[0].tls.acme.agree_terms: must be true`,
		formatTLSConfig("acme: true", "a.example"):                                               `1: listeners[0].tls.acme: found "true"; write a mapping`,
		formatTLSConfig(acmeWithTerms):                                                           `1: listeners[0].tls.acme.hosts: is missing`,
		formatTLSConfig(acmeWithTerms, "*.a.example"):                                            `4: routes[0].host: "*.a.example" is a wildcard`,
		formatTLSConfig(acmeWithTerms, "a.example", "10.0.0.1"):                                  `5: routes[1].host: "10.0.0.1" is an IP address`,
		formatTLSConfig(acmeWithTerms, "localhost"):                                              `4: routes[0].host: "localhost" is not a public name`,
		formatTLSConfig(`acme: {agree_terms: true, hosts: "*.a.example"}`):                       `1: listeners[0].tls.acme.hosts[0]: "*.a.example" is a wildcard`,
		formatTLSConfig("acme: {agree_terms: true, ca: 'http://ca'}", "a"):                       `1: listeners[0].tls.acme.ca: "http://ca" is not the https URL`,
		formatTLSConfig("acme: {agree_terms: true, email: ops}", "a"):                            `1: listeners[0].tls.acme.email: "ops" is not an email`,
		formatTLSConfig("acme: {agree_terms: true, eab: {key_id: a, hmac_key: 'secret!'}}", "a"): `1: listeners[0].tls.acme.eab.hmac_key: is not in base64url`,
		strings.Replace(formatTLSConfig(acmeWithTerms, "a.example"), "8443", "0", 1):             `1: listeners[0].address: needs a fixed port`,
		minimalConfig + "    tls: {cert: a}":                                                     `8: pools.app.tls.key: is missing`,
	} {
		_, err := Load(writeConfig(t, text))
		if actual := fmt.Sprint(err); !strings.HasPrefix(actual, "ebbgate.yaml:"+expected) || strings.Contains(actual, "\n") || strings.Contains(actual, "secret") {
			t.Errorf("%s\n  actual %s\nexpected %s", text, actual, expected)
		}
	}
}

func TestLoad_ACMEDefaults(t *testing.T) {
	useTempDir(t)
	c := loadConfig(t, formatTLSConfig("acme: {agree_terms: true}", "A.example.", "b.example", "a.example"))
	expect.DeepEqual(t, "the TLS settings", c.Listeners[0].TLS, &ListenerTLS{
		ACME:     &ACME{Hosts: []string{"a.example", "b.example"}, AgreeTerms: true, CA: LetsEncrypt},
		Redirect: true, RedirectPort: 8443, ClientAuth: ClientAuthRequired,
	})
}

func TestTLSManual_ListsEveryKeyAndExamplesLoad(t *testing.T) {
	text, err := os.ReadFile("../docs/tls.md")
	if err != nil {
		t.Fatal(err)
	}
	d, keys := new(decoder), map[string]valueDecoder{}
	listener, _ := d.newListenerTLSSchema(new(ListenerTLS))
	acme, _ := d.newACMESchema(new(ACME))
	collectKeys(keys, "", listener)
	collectKeys(keys, "acme", acme)
	for key := range keys {
		if !strings.Contains(string(text), "| `"+key+"` |") {
			t.Errorf("the manual lacks %s", key)
		}
	}
	useTempDir(t)
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		fullConfig := example[1]
		for _, line := range []string{"listeners: [{address: ':80'}]", "routes: [{pool: app}]", "pools: {app: {}}"} {
			if key, _, _ := strings.Cut(line, " "); !strings.Contains(fullConfig, key) {
				fullConfig += line + "\n"
			}
		}
		loadConfig(t, fullConfig)
	}
}
